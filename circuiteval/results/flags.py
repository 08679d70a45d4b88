from circuiteval.results.record import Flag  # noqa: F401
