"""Circuits, and the graphs of components that they are selected from."""
