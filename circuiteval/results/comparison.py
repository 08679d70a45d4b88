"""Two stored results side by side: their metrics' differences, their set-ups and their circuits' overlap."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.circuits import Selection
from circuiteval.core import InputError, listed, unknown
from circuiteval.models.aliases import hub_name
from circuiteval.models.info import IN_FOLDER, LOADED
from circuiteval.results.differences import Difference, differences_of, frame_of, notes_on
from circuiteval.results.record import Flag, Result, selection_of

RANDOM_PAIRS = 20
SCANNED = {"facts": ["row", "prompt"], "replies": ["row", "question"]}  # the tables that say what a scan ran on
# Of the provenance. The config adds its `ablation` and `baseline`, and each shared protocol its settings.
SET_UP = (
    *("model", "revision", "dtype", "bos", "circuit", "circuit_hash", "level", "universe", "task"),
    *("prompts_n", "prompts_hash", "counterfactual", "reference", "seed", "engine", "device"),
)


@dataclass(frozen=True)
class Overlap:
    """The Jaccard index of two circuits, beside that of random circuits of their sizes."""

    jaccard: float
    level: str  # whether nodes or edges were counted
    random_mean: float
    random_sd: float
    pairs: int
    only_a: list[str]
    only_b: list[str]


@dataclass(frozen=True, repr=False)
class Comparison:
    a: Result
    b: Result
    differences: list[Difference]  # b − a, for each metric that both have
    setup: dict[str, tuple[Any, Any]]  # each setting that differs, with a's value and b's
    overlap: Overlap | None
    notes: list[str]
    flags_only_a: list[Flag] = field(default_factory=list)  # of two scans of the same facts or questions
    flags_only_b: list[Flag] = field(default_factory=list)

    def difference(self, metric_id: str) -> Difference:
        by_id = {each.id: each for each in self.differences}
        if metric_id not in by_id:
            raise unknown("metric", metric_id, by_id)
        return by_id[metric_id]

    def to_frame(self) -> pd.DataFrame:
        """The rows of `compare.csv`."""
        return frame_of(self.differences)

    def __repr__(self) -> str:
        return "\n".join(
            [self.to_frame().iloc[:, :-2].to_string(index=False, float_format="{:.3f}".format), *self.notes]
        )


def comparison_of(a: Result, b: Result) -> Comparison:
    differences = differences_of(a, b)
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
    of_a, of_b = _set_up(a, b), _set_up(b, a)
    setup = {key: (of_a.get(key), of_b.get(key)) for key in of_a | of_b if of_a.get(key) != of_b.get(key)}
    return Comparison(a, b, differences, setup, overlap, notes, _flags_alone(a, b), _flags_alone(b, a))


def _flags_alone(own: Result, other: Result) -> list[Flag]:
    """A flag names its fact by row, so scans of other rows have no flags in common, and none to list."""
    alone: dict[str, Flag] = {}
    for name, info in own.protocols.items():
        if (
            (rows := _scanned(own, name))
            and rows == _scanned(other, name)
            and info.version == other.protocols[name].version
        ):
            theirs = {(flag.kind, flag.story) for flag in other.protocols[name].flagged}
            alone |= {flag.headline: flag for flag in info.flagged if (flag.kind, flag.story) not in theirs}
    return list(alone.values())


def _scanned(result: Result, protocol: str) -> list[list[Any]]:
    for title, columns in SCANNED.items():
        table = result.tables.get(f"{protocol}.{title}")
        if table is not None and set(columns) <= set(table):
            return table[columns].to_numpy().tolist()
    return []


def _set_up(result: Result, other: Result) -> dict[str, Any]:
    """What an earlier release didn't record is no difference."""
    made = {key: result.provenance[key] for key in SET_UP if key in result.provenance and key in other.provenance}
    made["edit"] = result.provenance.get("edit") or "none"
    made["circuiteval"] = result.provenance.get("versions", {}).get("circuiteval")
    groups: dict[str, Mapping[str, Any]] = {"baseline": result.config.get("baseline", {})}
    if "ablation" in result.provenance:
        groups["ablation"] = result.config["ablation"]
    for name in [name for name in result.protocols if name in other.protocols]:
        theirs = other.protocols[name].settings
        groups[f"protocol.{name}"] = {k: v for k, v in result.protocols[name].settings.items() if k in theirs}
    return made | {
        f"{g}.{key}": value for g, own in groups.items() for key, value in own.items() if key != "description"
    }


def _overlap(a: Result, b: Result, notes: list[str]) -> Overlap | None:
    if not _of_one_model(a.provenance, b.provenance):
        notes.append("The models differ, so their heads don't correspond, and the circuits have no Jaccard index.")
        return None
    one, other = selection_of(a), selection_of(b)
    if one.graph.level != other.graph.level:
        notes.append("One circuit is of edges and the other of nodes, so the Jaccard index is of their nodes.")
        one, other = (each.graph.nodes_in(each) for each in (one, other))
    if not (one or other):
        notes.append("Both circuits are empty, so they have no Jaccard index.")
        return None
    draws = (each.random_like(RANDOM_PAIRS, seed, "uniform") for seed, each in enumerate([one, other]))
    random = list(map(_jaccard, *draws))
    ours, theirs = one.members, other.members
    only_a, only_b = [name for name in ours if name not in theirs], [name for name in theirs if name not in ours]
    spread = float(np.mean(random)), float(np.std(random, ddof=1))
    return Overlap(_jaccard(one, other), one.graph.level, *spread, RANDOM_PAIRS, only_a, only_b)


def _of_one_model(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    """The same weights, or states of one hub model, such as its steps of training. A folder's name proves nothing."""
    if any(a[key] != b[key] for key in ("n_layers", "n_heads")):
        return False
    on_hub = not all(each["revision"].startswith((LOADED, IN_FOLDER)) for each in (a, b))
    return bool(a["revision"] == b["revision"] or (on_hub and hub_name(a["model"]) == hub_name(b["model"])))


def _jaccard(one: Selection, other: Selection) -> float:
    """By name, since the universes may differ. Positions play no part."""
    ours, theirs = one.members.keys(), other.members.keys()
    return len(ours & theirs) / len(ours | theirs)
