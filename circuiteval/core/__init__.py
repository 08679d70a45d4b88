"""What every layer uses: errors and their messages, hashes, paths, seeds and typed settings."""
