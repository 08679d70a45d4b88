"""Tables, methods and figures for a paper."""
