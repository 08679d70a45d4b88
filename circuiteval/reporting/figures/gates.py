from circuiteval.reporting.figures.tracks import custom, gates  # noqa: F401 TEMPORARY
