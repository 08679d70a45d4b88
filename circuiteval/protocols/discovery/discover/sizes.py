"""How many of a ranking's best to take, and the curve of how faithful each number is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import pandas as pd

from circuiteval.core import note
from circuiteval.prompts import OTHER
from circuiteval.protocols import RunContext, RunKind
from circuiteval.protocols.discovery.discover.ranking import Scores
from circuiteval.protocols.framework.runs import Runs, normalized
from circuiteval.stats import interval, observed, with_interval
from circuiteval.stats.estimates import mean_with_interval

LARGEST_SIZE = 200_000  # more edges wouldn't fit into a YAML file that can be read back
GRID = sorted({math.ceil(step * 10**power) for power in range(6) for step in (1, 1.5, 2, 3, 5, 7)})
CURVE_BEYOND = 5  # the curve ends at this many times the chosen size


@dataclass(frozen=True)
class SizeRule:
    """When a circuit is near enough to the model, on the scale from the empty run (0) to the full one (1)."""

    within: float
    with_kl: bool

    def gap(self, seen: RunContext, runs: Runs) -> float:
        """Return how far from 1 a circuit is in LD or, if that is further, in KL."""
        in_ld = abs(1 - observed(partial(normalized, runs), len(seen.prompts)))
        if not self.with_kl:
            return in_ld
        # Training flatters the KL on its own prompts, so it counts at the worse end of its interval.
        in_kl = partial(normalized, runs, name="kl")
        worse, _ = interval(in_kl, seen.sample, seen.seed) or (observed(in_kl, len(seen.prompts)), None)
        return max(in_ld, 1 - worse)

    def __str__(self) -> str:
        kl = f", and a KL that was clearly below {self.within:g} of the empty run's," if self.with_kl else ""
        return f"a faithfulness within {self.within:g} of 1{kl} on the ranking prompts"


def nearest_size(seen: RunContext, scores: Scores, rule: SizeRule) -> tuple[int, bool]:
    """Return the smallest size on the grid that meets the rule, or else the nearest, and whether it meets it."""
    gaps = {}
    for size in sizes_to_try(scores):
        (runs,) = seen.runs([scores.best(size)], RunKind.CIRCUIT)
        gaps[size] = rule.gap(seen, runs)
        if gaps[size] <= rule.within:
            return size, True
    return min(gaps, key=lambda size: (not scores.best(size), gaps[size])), False


def choose_size(seen: RunContext, scores: Scores, rule: SizeRule) -> tuple[int, str]:
    """Return `nearest_size`, and a sentence that says how it was chosen. Warn if it doesn't meet the rule."""
    size, is_met = nearest_size(seen, scores, rule)
    if is_met:
        return size, f"That was the smallest size on a grid with {rule}."
    largest = f"{sizes_to_try(scores)[-1]:,} {scores.candidates.plural}"
    none = f"No size up to {largest} had {rule}, so the nearest, {size:,}, was taken."
    remedy = "Try another protocol.method or ablation."
    if scores.candidates.positions and not scores.candidates.covers_all_tokens:
        remedy = f"Everything is ablated at the tokens that protocol.positions leaves out, so add {OTHER} to it."
    note(f"{none} {remedy}")
    return size, none


def curve(sides: Mapping[str, RunContext], scores: Scores, chosen: int) -> pd.DataFrame:
    """Return a table of faithfulness and KL by size, for each side that has prompts."""
    sizes = sorted({chosen, *(size for size in sizes_to_try(scores) if size <= CURVE_BEYOND * chosen)})
    circuits = [scores.best(size) for size in sizes]
    return pd.DataFrame(
        {"prompts": name, "size": size, "after_pruning": circuit.pairs, "chosen": size == chosen}
        | with_interval("f", partial(normalized, runs), side.sample, side.seed, side.undefined_reason)
        | mean_with_interval("kl", runs.circuit["kl"], side.seed, side.sample)
        for name, side in sides.items()
        if side.prompts
        for size, circuit, runs in zip(sizes, circuits, side.runs(circuits, RunKind.CIRCUIT), strict=True)
    )


def note_crossing(points: pd.DataFrame, within: float) -> None:
    """Warn of a curve that only passes through 1, since its circuit is a balance of errors."""
    chosen = points[points["chosen"]].iloc[0]
    beyond = points[(points["size"] > chosen["size"]) & (points["f_low"] > 1 + within)]
    if abs(1 - chosen["f"]) <= within and len(beyond):
        highest = beyond.nlargest(1, "f").iloc[0]
        note(
            f"Larger circuits overshoot the model ({highest['f']:.2f} at size {highest['size']:,}). So the curve only "
            "passes through 1 here: this circuit lacks parts of the model that help the answer, and parts against it."
        )


def sizes_to_try(scores: Scores) -> list[int]:
    """Return the sizes to try, up to half of the candidates. All would always be faithful, and explain nothing."""
    return [size for size in GRID if size <= min(max(1, len(scores.candidates) // 2), LARGEST_SIZE)]
