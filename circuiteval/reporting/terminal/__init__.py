"""What is printed at a terminal, by `print` and in a notebook."""
