"""A result in words, which every view shares."""
