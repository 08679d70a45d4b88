from circuiteval.protocols.framework.fits import FitSpread  # noqa: F401
