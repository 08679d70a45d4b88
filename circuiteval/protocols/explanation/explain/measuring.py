"""The figures of a node, or of a group of nodes, in the whole model.

1. Its effect at a position is LD minus LD with it ablated there.
2. Its direct effect is LD minus the LD of a restored run in which every other node keeps its output from the full run.
   So only what it writes to the logits changes, and the final norm is computed anew.
3. Its attention is from its position to the one that gets most, on average over the prompts and its heads.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from circuiteval.circuits import HEADS, MLPS, NEURONS, Graph, Node, Selection, graph_of
from circuiteval.core import note, note_method, note_set_aside
from circuiteval.core.positions import END, position_label
from circuiteval.engine import analyses
from circuiteval.engine.intervention import FULL, Intervention, Objective, RunKind
from circuiteval.protocols import RunContext
from circuiteval.protocols.framework.positions import ranked_positions
from circuiteval.stats import mean_with_interval

TIED = 1e-5  # effects that differ by less than this share of LD are equal but for rounding


class Part(NamedTuple):
    """Some nodes at one position."""

    nodes: tuple[Node, ...]
    position: str


class Measurer:
    """Measures the nodes of a context's circuit, on the prompts `on`."""

    def __init__(self, context: RunContext, on: np.ndarray) -> None:
        self.context = context
        self.on = on
        self.sample = context.sample.only(on)
        self.nodes = context.graph.nodes_of(context.selection)
        self.positions = ranked_positions(context.prompts, True, context.task)
        self.own_graph = context.graph.nodes_in(context.selection).graph
        self.whole_graph = self._whole_graph()
        self.graph = self.whole_graph or self.own_graph
        self.runner = context.runner_for(graph=self.graph)

    def _whole_graph(self) -> Graph | None:
        """Return a graph that has the circuit's nodes and all else that writes to the stream, if there is one."""
        kinds = set(self.own_graph.kinds)
        if NEURONS in kinds:
            return graph_of("heads_and_neurons", self.own_graph)
        if kinds <= {HEADS, MLPS} and not self.context.model_info.no_mlps:
            return graph_of("heads_and_mlps", self.own_graph)
        note("Direct effects are undefined here, since this model's other nodes can't all be held at their outputs.")
        return None

    @cached_property
    def full(self) -> np.ndarray:
        """The full model's LD on each prompt."""
        return self.runner.run([FULL], on=self.on)[0]["ld"]

    def place(self, knockouts: int) -> list[Part]:
        """Return each node at the position where ablating it moves LD most. A tie goes to END."""
        tried = self._worth_trying(knockouts)
        sizes = dict(zip(tried, np.abs(self.effects(tried).mean(axis=1)), strict=True))
        bonus = TIED * abs(self.full.mean())
        best: dict[tuple[Node, ...], Part] = {}
        for part in sorted(tried, key=lambda part: -sizes[part] - bonus * (part.position == END)):
            best.setdefault(part.nodes, part)
        return [best[node,] for node in self.nodes if (node,) in best]

    def _worth_trying(self, knockouts: int) -> list[Part]:
        """Return every node at every position or, if those are too many, those with the largest attributions."""
        if len(self.nodes) * len(self.positions) <= knockouts:
            return [Part((node,), position) for node in self.nodes for position in self.positions]
        places = [(position,) for position in self.positions]
        engine = self.context.engine
        sums = analyses.gradients.attribute(engine, self.runner, Objective(), self.on, 0 * self.on, places)
        sizes = np.abs(sums.reshape(len(places), -1)[:, self._numbers(self.nodes)]).T
        strongest = np.argsort(-sizes.max(axis=1), kind="stable")[:knockouts]
        each = knockouts // len(strongest)
        note_method(
            f"Each node was ablated at only {each} of the {len(places)} positions, chosen by the size of its "
            "first-order estimates (EAP)."
        )
        if len(strongest) < len(self.nodes):
            some = (
                f"Of the {len(self.nodes):,} nodes, only the {knockouts:,} with the largest estimates were explained."
            )
            note_set_aside(f"{some} The protocol explain takes more with a higher protocol.knockouts.", some)
        best = np.argsort(-sizes, axis=1, kind="stable")[:, :each]
        return [Part((self.nodes[i],), self.positions[place]) for i in strongest for place in best[i]]

    def effects(self, parts: Sequence[Part]) -> np.ndarray:
        """Return each part's effect, as [part, prompt]."""
        return self._lost([Intervention(RunKind.KNOCKOUT, self._selection(part)) for part in parts])

    def random_effects(self, parts: Sequence[Part], sets: int) -> list[float]:
        """Return the mean effect of random sets like each part, at its position. It is NaN where there are none."""
        places = sorted({(part.position,) for part in parts if any(node.kind == NEURONS for node in part.nodes)})
        tenths = analyses.activity.tenths_of(self.runner, places) if places else None
        means = []
        for part in parts:
            drawn = self._selection(part).others_like(sets, self.context.seed, self.context.baseline.match, tenths)
            knockouts = [Intervention(RunKind.KNOCKOUT, each) for each in drawn]
            means.append(float(self._lost(knockouts).mean()) if drawn else np.nan)
        return means

    def table(self, parts: Sequence[Part]) -> pd.DataFrame:
        """Return a row of figures for each part, with their intervals."""
        columns = zip(parts, self.effects(parts), self._direct_effects(parts), strict=True)
        return pd.DataFrame(
            {"position": position_label(part.position)}
            | self._with_interval("effect", effect)
            | self._attention_columns(part)
            | self._with_interval("direct_effect", direct)
            for part, effect, direct in columns
        )

    def _direct_effects(self, parts: Sequence[Part]) -> Sequence[np.ndarray | None]:
        if self.whole_graph is None:
            return [None] * len(parts)
        others = (self.graph.select(self._numbers(part.nodes)).complement() for part in parts)
        return list(self._lost([Intervention(RunKind.RESTORED, each) for each in others]))

    def _attention_columns(self, part: Part) -> dict[str, Any]:
        rows = [self.heads.index(node) for node in part.nodes if node.kind == HEADS]
        if not rows or self._attention is None:
            return {"attends_to": ""} | self._with_interval("attention", None)
        by_key = self._attention[:, rows, self.positions.index(part.position)].mean(axis=1, dtype=float)
        best = int(by_key.mean(axis=0).argmax())
        return {"attends_to": position_label(self.positions[best])} | self._with_interval("attention", by_key[:, best])

    @cached_property
    def heads(self) -> list[Node]:
        return [node for node in self.nodes if node.kind == HEADS]

    @cached_property
    def _attention(self) -> np.ndarray | None:
        read = analyses.nodes.attention_between(self.context.engine, self.runner, self.heads, self.positions, self.on)
        if read is None:
            note("The heads' attention is undefined, since TransformerLens doesn't show this model's patterns.")
        return read

    def _with_interval(self, name: str, values: np.ndarray | None) -> dict[str, float]:
        if values is None:
            return dict.fromkeys((name, f"{name}_low", f"{name}_high"), np.nan)
        return mean_with_interval(name, values, self.context.seed, self.sample)

    def _lost(self, interventions: Sequence[Intervention]) -> np.ndarray:
        return self.full - np.stack([each["ld"] for each in self.runner.run(interventions, on=self.on)])

    def _numbers(self, nodes: Sequence[Node]) -> list[int]:
        return [number for node in nodes if (number := self.graph.nodes.number_of(node)) is not None]

    def _selection(self, part: Part) -> Selection:
        numbers = self._numbers(part.nodes)
        return self.graph.select(numbers, dict.fromkeys(numbers, (part.position,)))
