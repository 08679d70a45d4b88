from circuiteval.results.claims import CLAIMS  # noqa: F401
