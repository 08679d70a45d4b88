from circuiteval.engine.intervention_runner import FittedRunner  # noqa: F401
