"""What a protocol declares, what it is given, and where it writes its figures."""
