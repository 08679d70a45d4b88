"""How strongly a circuit's nodes feed each other: EAP-IG's estimate of each edge's effect on LD, in the whole model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from circuiteval.circuits import HEADS, MLPS, Node, Selection, edge_graph_of
from circuiteval.circuits.components import INPUT, Positions
from circuiteval.core import InputError, note
from circuiteval.core.positions import position_label
from circuiteval.engine import analyses
from circuiteval.engine.intervention import Objective
from circuiteval.protocols.explanation.explain.measuring import Measurer, Part
from circuiteval.stats import standard_error_of_folds

STEPS = 5
FOLDS = 8  # of the prompts, for the standard errors
INPUTS_PER_PORT = 3
COLUMNS = ["source", "destination", "port", "position", "attribution", "standard_error"]


@dataclass(frozen=True)
class Connections:
    selection: Selection  # the edges
    positions: Positions
    by_fold: np.ndarray  # [fold, position, edge]; after the positions comes the sum over all tokens
    fold_sizes: np.ndarray

    def inputs(self) -> pd.DataFrame:
        """Return each node's strongest inputs at each port, over all tokens."""
        links = self.selection.graph.links(self.selection) or []
        table = pd.DataFrame(
            {"node": str(node), "port": port, "source": str(source or INPUT)} | self._estimate(self.by_fold[:, -1, i])
            for i, (source, (node, port)) in enumerate(links)
            if node
        )
        if table.empty:
            return pd.DataFrame(columns=["node", "port", "source", *COLUMNS[-2:]])
        return _strongest_first(table).groupby(["node", "port"]).head(INPUTS_PER_PORT).reset_index(drop=True)

    def between(self, groups: Mapping[str, Part]) -> pd.DataFrame:
        """Return what each group's output at its own position gives each port of another group.

        The token embedding has a row for each position, and no `source`.
        """
        group_of: dict[Node | None, str] = {node: name for name, part in groups.items() for node in part.nodes}
        links = self.selection.graph.links(self.selection) or []
        sums: dict[tuple[str, ...], np.ndarray] = {}
        for i, ((source, (node, port)), at) in enumerate(zip(links, self.selection.members.values(), strict=True)):
            if node not in group_of or (source and group_of.get(source) in (None, group_of[node])):
                continue
            for position in [groups[group_of[source]].position] if source else self.positions:
                if not at or position in at:
                    key = group_of.get(source, ""), group_of[node], port, position_label(position)
                    sums[key] = sums.get(key, 0) + self.by_fold[:, self.positions.index(position), i]
        rows = [dict(zip(COLUMNS, key, strict=False)) | self._estimate(each) for key, each in sums.items()]
        return _strongest_first(pd.DataFrame(rows, columns=COLUMNS)).reset_index(drop=True)

    def _estimate(self, sums: np.ndarray) -> dict[str, float]:
        """Return the mean over the prompts and its standard error, from the folds' sums."""
        mean = sums.sum() / self.fold_sizes.sum()
        error = standard_error_of_folds(mean, sums, self.fold_sizes) if len(sums) > 1 else np.nan
        return {"attribution": float(mean), "standard_error": float(error)}


def _strongest_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("attribution", key=lambda column: -column.abs(), kind="stable")


def connections_of(measurer: Measurer) -> Connections | None:
    """Score a circuit's edges or, for one of heads and MLPs, all between them. None if there can be no edges."""
    context = measurer.context
    if not set(context.graph.kinds) <= {HEADS, MLPS}:
        return None
    try:
        graph = edge_graph_of(context.model_info, remedy="")
        runner = context.runner_for(graph=graph)
    except InputError as reason:
        note(f"The connections between the groups weren't measured. {reason}".strip())
        return None
    selection = context.selection if context.graph == graph else graph.between(measurer.nodes)
    if not selection:
        return None
    folds = measurer.sample.clusters % FOLDS
    places = [*((position,) for position in measurer.positions), measurer.positions]
    sums = analyses.gradients.attribute(context.engine, runner, Objective(steps=STEPS), measurer.on, folds, places)
    by_fold = sums.reshape(len(sums), len(places), -1)[..., selection.mask].astype(float)
    return Connections(selection, measurer.positions, by_fold, np.bincount(folds))
