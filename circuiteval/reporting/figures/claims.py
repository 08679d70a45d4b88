from circuiteval.reporting.figures.tracks import claim_across_sweep as of_sweep, claims as of_run  # noqa: F401, I001 TEMPORARY
