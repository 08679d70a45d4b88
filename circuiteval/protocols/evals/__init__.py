"""The three scans of a whole model, and their data's readers."""
