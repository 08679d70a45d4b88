"""`make gpu-check`: holds the fast engine against the plain one on this machine's GPU, and times three protocols."""
