"""Two ways to run an intervention, which must agree: `hooks` defines the answer, and `fast` is fast."""
