"""Two stored results side by side: their metrics' differences, their set-ups and their circuits' overlap."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.circuits import Selection
from circuiteval.core import InputError, listed, unknown
from circuiteval.models.hub import hub_name
from circuiteval.models.info import IN_FOLDER, LOADED
from circuiteval.results.differences import Difference, differences_of, notes_on
from circuiteval.results.metric import Ranges
from circuiteval.results.record import Flag, Result, selection_of
from circuiteval.results.setup import ModelSetup, Setup, present

RANDOM_PAIRS = 20
UNMATCHED = (
    "The random circuits behind the Jaccard index aren't matched by activity, which a result doesn't store. "
    "Any two circuits of active neurons overlap more than they do."
)
SCANNED = {"facts": ["row", "prompt"], "replies": ["row", "question"]}  # the tables that say what a scan ran on


@dataclass(frozen=True)
class Overlap:
    """The Jaccard index of two circuits, beside that of random circuits of their sizes."""

    jaccard: float
    level: str  # what was counted, such as "nodes"
    random_mean: float
    random_sd: float
    pairs: int
    only_a: list[str]
    only_b: list[str]


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns."""

    a: Result
    b: Result
    differences: list[Difference]  # b − a, for each metric that both have
    setup: dict[str, tuple[Any, Any]]  # each setting that differs, with a's value and b's
    overlap: Overlap | None
    notes: list[str]
    flags_only_a: list[Flag]  # of two scans of the same facts or questions
    flags_only_b: list[Flag]

    def difference(self, metric_id: str) -> Difference:
        by_id = {each.id: each for each in self.differences}
        if metric_id not in by_id:
            raise unknown("metric", metric_id, by_id)
        return by_id[metric_id]

    def to_frame(self) -> pd.DataFrame:
        """Return the rows of `compare.csv`."""
        return pd.DataFrame(each.to_row() for each in self.differences)

    def __repr__(self) -> str:
        figures = self.to_frame().drop(columns=["method", "note"])
        return "\n".join([figures.to_string(index=False, float_format="{:.3f}".format), *self.notes])


def comparison_of(a: Result, b: Result, ranges: Ranges) -> Comparison:
    differences = differences_of(a, b, ranges)
    if not differences:
        ran = [listed(list(each.verdicts)) or "nothing" for each in (a, b)]
        raise InputError(f"The two results have no metric in common: A ran {ran[0]}, and B ran {ran[1]}.")
    notes = notes_on(differences)
    for name, own, other in (("A", a, b), ("B", b, a)):
        if own.status != "ok":
            notes.append(f"{name} didn't finish. {own.error or 'It was killed, or is still running.'}")
        if alone := [protocol for protocol in own.verdicts if protocol not in other.verdicts]:
            notes.append(f"Only {name} ran {listed(alone)}.")
    if changed := [name for name, own in a.protocols.items() if b.protocols.get(name, own).version != own.version]:
        notes.append(f"A and B ran different versions of {listed(changed)}. Run the older one again.")
    overlap = _overlap(a, b, notes) if a.universe and b.universe else None
    of_a = _setup_values(a, b)
    of_b = _setup_values(b, a)
    setup = {key: (of_a.get(key), of_b.get(key)) for key in of_a | of_b if of_a.get(key) != of_b.get(key)}
    return Comparison(a, b, differences, setup, overlap, notes, _flags_only(a, b), _flags_only(b, a))


def _flags_only(own: Result, other: Result) -> list[Flag]:
    """Return the flags that only `own` raised. A flag names its fact by row, so both must have scanned the same."""
    only: dict[str, Flag] = {}
    for name, info in own.protocols.items():
        rows = _scanned(own, name)
        if rows and rows == _scanned(other, name) and info.version == other.protocols[name].version:
            theirs = {(flag.kind, flag.story) for flag in other.protocols[name].flagged}
            only |= {flag.headline: flag for flag in info.flagged if (flag.kind, flag.story) not in theirs}
    return list(only.values())


def _scanned(result: Result, protocol: str) -> list[list[Any]]:
    for title, columns in SCANNED.items():
        table = result.tables.get(f"{protocol}.{title}")
        if table is not None and set(columns) <= set(table):
            return table[columns].to_numpy().tolist()
    return []


def _setup_values(result: Result, other: Result) -> dict[str, Any]:
    """Return a result's set-up by key. A part, or a protocol's setting, that `other` lacks is no difference."""
    theirs = _recorded(other.setup)
    values = {key: value for key, value in _recorded(result.setup).items() if key in theirs}
    groups: dict[str, Mapping[str, Any]] = {"baseline": result.config["baseline"]}
    if result.setup.prompts and result.setup.prompts.ablation:
        groups["ablation"] = result.config["ablation"]
    for name, info in result.protocols.items():
        if name in other.protocols:
            groups[f"protocol.{name}"] = {k: v for k, v in info.settings.items() if k in other.protocols[name].settings}
    for group, settings in groups.items():
        values |= {f"{group}.{key}": value for key, value in settings.items() if key != "description"}
    return values


def _recorded(setup: Setup) -> dict[str, Any]:
    """Return what is compared of a set-up, under the names that `provenance` has for it."""
    model = present(setup.model)
    values: dict[str, Any] = {"model": model.name, "revision": model.revision, "dtype": model.dtype, "bos": model.bos}
    if circuit := setup.circuit:
        graph = circuit.selection.graph
        values |= {"circuit": circuit.name, "circuit_hash": circuit.hash}
        values |= {"level": graph.level, "universe": len(graph), "task": circuit.task}
    if prompts := setup.prompts:
        values |= {"prompts_n": prompts.n, "prompts_hash": prompts.hash}
        values |= {"counterfactual": prompts.counterfactual} if prompts.counterfactual else {}
        values |= {"prompts_scoring": prompts.scoring} if prompts.multi_token else {}
        values |= {"reference": prompts.reference}
    values["seed"] = setup.job.seed
    if engine := setup.engine:
        values |= {"engine": engine.name, "device": engine.device}
    return values | {"edit": model.edit or "none", "circuiteval": setup.job.versions.get("circuiteval")}


def _overlap(a: Result, b: Result, notes: list[str]) -> Overlap | None:
    """Return the circuits' overlap. Why there is none, or what was counted, is added to `notes`."""
    if not _is_one_model(present(a.setup.model), present(b.setup.model)):
        notes.append("The models differ, so their heads don't correspond, and the circuits have no Jaccard index.")
        return None
    graphs = [selection_of(each).graph for each in (a, b)]
    if not graphs[0].meets(graphs[1]):
        notes.append(f"A is among {graphs[0]} and B among {graphs[1]}, so the circuits have no Jaccard index.")
        return None
    one = selection_of(a).comparable_with(selection_of(b))
    other = selection_of(b).comparable_with(selection_of(a))
    if len(levels := sorted({graph.level for graph in graphs})) > 1:
        mixed = f"One circuit is of {levels[0]} and the other of {levels[1]}"
        notes.append(f"{mixed}, so the Jaccard index is of their {one.graph.level}.")
    if not (one or other):
        notes.append("Both circuits are empty, so they have no Jaccard index.")
        return None
    if one.graph.activity_places(one):
        notes.append(UNMATCHED)
    draws = (each.random_like(RANDOM_PAIRS, seed, "uniform") for seed, each in enumerate([one, other]))
    random = list(map(_jaccard, *draws))
    ours = one.members
    theirs = other.members
    return Overlap(
        jaccard=_jaccard(one, other),
        level=one.graph.level,
        random_mean=float(np.mean(random)),
        random_sd=float(np.std(random, ddof=1)),
        pairs=RANDOM_PAIRS,
        only_a=[name for name in ours if name not in theirs],
        only_b=[name for name in theirs if name not in ours],
    )


def _is_one_model(a: ModelSetup, b: ModelSetup) -> bool:
    """Return whether both have the same weights, or are revisions of one hub model. A folder's name proves nothing."""
    if (a.n_layers, a.n_heads) != (b.n_layers, b.n_heads):
        return False
    on_hub = not all(each.revision.startswith((LOADED, IN_FOLDER)) for each in (a, b))
    return a.revision == b.revision or (on_hub and hub_name(a.name) == hub_name(b.name))


def _jaccard(one: Selection, other: Selection) -> float:
    """Return the Jaccard index of the members' names, since the universes may differ. Positions play no part."""
    ours = one.members.keys()
    theirs = other.members.keys()
    return len(ours & theirs) / len(ours | theirs)
