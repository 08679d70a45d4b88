"""What a run will ask of a model, as far as its memory depends on that."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    tokens: int = 1  # of the longest prompt
    changed_tokens: int = 1  # the most in one prompt whose values the ablation changes
    neurons: bool = False
    edges: bool = False
    gradients: bool = False
    fast: bool = True  # False under `engine=hooks`
    level_key: str = "circuit.level"  # the setting that chooses between nodes, neurons and edges
