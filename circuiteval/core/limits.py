"""How large a count in the settings may be. docs/running.md lists the main limits.

They stop a slip of the keyboard before it fills the memory, and lie far above what any study needs.
"""

MOST_RUNS = 1_000_000  # passes of the model over some prompts, or jobs of a sweep
MOST_ITEMS = 10_000_000  # prompts, and random sets that cost no pass
HIGHEST_CAP = 100_000_000  # for a setting that means "up to so many", where a large number is a way to say "all"
