from circuiteval.reporting.figures.tracks import metric_across_sweep as across_sweep  # noqa: F401 TEMPORARY
