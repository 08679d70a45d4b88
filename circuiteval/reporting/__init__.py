"""Views of stored results: the terminal, HTML, LaTeX, figures and W&B. Imports no torch."""
