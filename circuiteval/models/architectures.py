from circuiteval.models.families import JUDGE_NODES, no_edges  # noqa: F401
