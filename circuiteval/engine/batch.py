"""A few prompts, and the values that pass between an ablation and an executor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from circuiteval.circuits import Graph, Selection, Site
from circuiteval.engine.batching import upload
from circuiteval.engine.intervention import Intervention, ReadoutLevel, RunKind
from circuiteval.engine.target import Readouts, Target
from circuiteval.prompts import TokenizedPrompt, Tokens

Sites = tuple[Site, ...]
BySite = dict[Site, Float[Tensor, "_row _width"]]  # a site's units lie side by side along the width
UnitOutputs = Float[Tensor, "sequence position unit feature"]  # of one site
# For each component in the graph's order: 1 or True where it is live, 0 or False where it is ablated, or a fraction.
Masks = Shaped[Tensor, "_sequence _position _component"]  # either of the first two sizes may be 1


@dataclass(frozen=True)
class Activations:
    """Some sites' outputs at each position of some sequences: from a run, or as an ablation sets them."""

    rows: Int[np.ndarray, "sequence position"]  # into each site's values; equal rows let prompts share work
    values: BySite
    serial: object = field(default_factory=object)  # names these values in a cache key, without holding them
    unchanged: Bool[np.ndarray, "sequence position"] | None = None  # where they are known to be the full run's own

    def of(self, site: Site) -> UnitOutputs:
        """Return a site's values by sequence and position."""
        values = self.values[site]
        return values[upload(self.rows, values.device)].unflatten(-1, (site.units, -1))

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.values.values())


class Placement(NamedTuple):
    """Where some components are selected, without a mark for each cell and component.

    Those with the same positions share a place. Place 0 is nowhere, and place 1 is everywhere.
    """

    place: Int[np.ndarray, " component"]
    covers: Bool[np.ndarray, "*where place"]

    def selected(self, components: slice = slice(None)) -> Bool[np.ndarray, "*where _component"]:
        """Mark where each of some components is selected."""
        return self.covers.take(self.place[components], axis=-1)


@dataclass(eq=False)
class PromptBatch:
    """Some prompts, each as one sequence for each of its continuations."""

    items: Sequence[TokenizedPrompt]
    graph: Graph
    ablate: Callable[[], Activations]
    device: torch.device
    shared: int = 0  # how many tokens all of the set's prompts begin with, where those are computed once

    def __post_init__(self) -> None:
        self.target = Target(self.items, self.device)
        self.sequences = tuple(sequence for item in self.items for sequence in item.sequences)
        self.shape = (len(self.sequences), max(map(len, self.sequences)))
        self._named: dict[tuple[str, ...], np.ndarray] = {}

    @cached_property
    def replacements(self) -> Activations:
        """The ablated values. A batch that only runs in full never makes them."""
        return self.ablate()

    @property
    def beginning_is_unchanged(self) -> bool:
        """Whether it has a shared beginning which the ablation leaves as it is, so that no run differs there."""
        if not self.shared or (unchanged := self.replacements.unchanged) is None:
            return False
        return bool(unchanged[:, : self.shared].all())

    def at_target(self, activations: Activations) -> BySite:
        """Return each site's values at the scored cells."""
        rows = upload(self.target.pick(activations.rows), self.device)
        return {site: values.index_select(0, rows) for site, values in activations.values.items()}

    def is_named(self, names: tuple[str, ...]) -> Bool[np.ndarray, "sequence position"]:
        """Mark the positions that have one of these names."""
        if names not in self._named:
            grid = np.zeros(self.shape, dtype=bool)
            continued = ((item, len(forced)) for item in self.items for forced in item.continuations)
            for row, (item, forced) in zip(grid, continued, strict=True):
                row[[index for name in names for index in item.indices_of(name, forced)]] = True
            self._named[names] = grid
        return self._named[names]

    def placement(
        self, selection: Selection | None, sequence: Int[np.ndarray, "*where"], position: Int[np.ndarray, "*where"]
    ) -> Placement:
        """Return a selection's placement at these (sequence, position) pairs."""
        selection = self.graph.select([]) if selection is None else selection
        place = selection.mask.astype(np.int32)
        covers = [np.zeros(sequence.shape, dtype=bool), np.ones(sequence.shape, dtype=bool)]
        known: dict[tuple[str, ...], int] = {}
        for component, names in selection.at:
            if names not in known:
                known[names] = len(covers)
                covers.append(self.is_named(names)[sequence, position])
            place[component] = known[names]
        return Placement(place, np.stack(covers, axis=-1))

    def selected(
        self, selection: Selection | None, sequence: Int[np.ndarray, "*where"], position: Int[np.ndarray, "*where"]
    ) -> Bool[np.ndarray, "*where component"]:
        """Mark the components that are selected at these (sequence, position) pairs."""
        return self.placement(selection, sequence, position).selected()

    def masks(self, intervention: Intervention) -> Bool[np.ndarray, "_sequence _position component"]:
        """Return an intervention as `Masks` of True and False."""
        selection = intervention.selection
        varies = selection is not None and selection.at
        selected = self.selected(selection, *np.indices(self.shape if varies else (1, 1)))
        return ~selected if intervention.kind is RunKind.KNOCKOUT else selected


@runtime_checkable
class Executor(Protocol):
    name: str
    shares_beginnings: bool  # whether it computes a beginning once for all the sequences that have it

    def outputs(self, sequences: Sequence[Tokens], sites: Sites, keep: bool = True, shared: int = 0) -> Activations:
        """Return the sites' outputs in the untouched model.

        `keep` is whether the run is worth caching. Other batches begin with the same `shared` tokens.
        """

    def run(self, batch: PromptBatch, interventions: Sequence[Intervention], readout: ReadoutLevel) -> list[Readouts]:
        """Return each intervention's readouts, by name."""
