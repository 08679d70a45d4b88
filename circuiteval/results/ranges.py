from circuiteval.results.metric import Ranges, cut_to, range_of  # noqa: F401
