"""The report's pictures. Importing a module of this package imports matplotlib."""
