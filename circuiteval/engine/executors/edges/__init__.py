"""The two executors for edges, which must agree: `plain` defines the answer, and `fast` is fast."""
