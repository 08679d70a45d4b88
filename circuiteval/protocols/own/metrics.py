from circuiteval.protocols.own.protocol import CUSTOM, custom_metrics  # noqa: F401
