from circuiteval.results.record import Claim, Doubt, Outcome, Pattern, Support  # noqa: F401
