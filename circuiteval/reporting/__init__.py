"""Views of stored results: terminal, W&B, HTML and figures. Imports no torch."""
