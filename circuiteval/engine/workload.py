"""The workload of running some prompts through a graph."""

from circuiteval.circuits import NEURONS, EdgeGraph, Graph
from circuiteval.models.workload import Workload
from circuiteval.prompts import PromptSet, Tokens


def workload_of(graph: Graph, prompts: PromptSet) -> Workload:
    """Return the workload without gradients. No ablation changes a beginning that the compared prompts share."""
    items = prompts.items
    pairs = [(item.tokens, item.counterfactual or items[0].tokens) for item in items]
    return Workload(
        tokens=max((len(item.tokens) for item in items), default=1),
        changed_tokens=max((_changed(*pair) for pair in pairs), default=1),
        neurons=NEURONS in graph.kinds,
        edges=isinstance(graph, EdgeGraph),
    )


def _changed(own: Tokens, other: Tokens) -> int:
    """Count a prompt's tokens from the first that differs from the other's."""
    differing = (i for i, (a, b) in enumerate(zip(own, other, strict=False)) if a != b)
    return len(own) - next(differing, len(own) - 1)
