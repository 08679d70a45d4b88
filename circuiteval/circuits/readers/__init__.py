"""Circuits from files and from Python values, in our own formats and in other tools'."""
