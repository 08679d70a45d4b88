"""A few prompts, and the values that pass between an ablation and an executor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuiteval.circuits import Graph, NodeGraph, Selection
from circuiteval.engine.intervention import Intervention, ReadoutLevel
from circuiteval.engine.readout import Readouts
from circuiteval.prompts import TokenizedPrompt, Tokens

NodeMask = Bool[np.ndarray, "layer *where node"]


@dataclass(frozen=True)
class NodeActivations:
    """Every node's output at each position of some prompts: from a run, or as an ablation sets it.

    Where edges are run, `values` has one more layer, whose MLP is the token embedding.
    """

    rows: Int[np.ndarray, "*where"]  # into `values`, usually by [prompt, position]; equal rows let prompts share work
    values: Float[Tensor, "layer row width"]  # the heads' z side by side, then the MLP's output if asked for
    serial: object = field(default_factory=object)  # names these values in a cache key, without holding them
    unchanged: Bool[np.ndarray, "*where"] | None = None  # where an ablation is known to set the full run's own values

    @property
    def nbytes(self) -> int:
        return self.values.nbytes


@dataclass
class PromptBatch:
    items: Sequence[TokenizedPrompt]
    graph: Graph
    ablated: Callable[[], NodeActivations]

    def __post_init__(self) -> None:
        self.sequences = tuple(item.tokens for item in self.items)
        self.lengths = np.array([len(tokens) for tokens in self.sequences])
        self._places: dict[tuple[str, ...], np.ndarray] = {}

    @cached_property
    def replacements(self) -> NodeActivations:
        """The ablated values. A batch that only runs in full never makes them."""
        return self.ablated()

    def place(self, at: tuple[str, ...]) -> Bool[np.ndarray, "prompt position"]:
        """Whether it is one of the named positions. No names means everywhere."""
        if at not in self._places:
            grid = np.full((len(self.items), self.lengths.max()), not at)
            for name in at:
                grid[np.arange(len(self.items)), [item.index_of(name) for item in self.items]] = True
            self._places[at] = grid
        return self._places[at]

    def mask(self, selection: Selection | None, prompt: np.ndarray, position: np.ndarray) -> NodeMask:
        """Whether each node is selected at these (prompt, position) pairs. A layer's MLP is its last node."""
        shape = np.broadcast_shapes(prompt.shape, position.shape)
        mask = np.zeros((self.graph.n_layers, *shape, self.graph.n_heads + 1), dtype=bool)
        if selection is not None:
            assert isinstance(self.graph, NodeGraph)
            at = dict(selection.at)
            for i in selection.indices:
                layer, head = self.graph.nodes[i]
                mask[layer, ..., head] = self.place(at[i])[prompt, position] if i in at else True
        return mask


@runtime_checkable
class Executor(Protocol):
    name: str

    def outputs(self, sequences: Sequence[Tokens], mlps: bool, keep: bool = True) -> NodeActivations:
        """The nodes' outputs in the untouched model. `keep` is whether the run is worth caching."""

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        """Readouts by name, for each intervention."""
