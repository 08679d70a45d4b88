from circuiteval.protocols.own.protocol import OwnSettings, Score  # noqa: F401
