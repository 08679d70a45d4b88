from circuiteval.reporting.prose.flags import group_flags as telling_of  # noqa: F401 TEMPORARY
