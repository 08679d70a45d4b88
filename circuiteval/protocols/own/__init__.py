"""Protocols that are made at run time, from functions that a user wrote."""
