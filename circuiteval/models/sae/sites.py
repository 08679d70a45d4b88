from circuiteval.models.hook_names import Z  # noqa: F401
