"""Users' files as text, rows or nested data, whatever they are about."""
