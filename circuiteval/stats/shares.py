from circuiteval.stats.estimates import is_share, share_across_families, share_over_rows  # noqa: F401
