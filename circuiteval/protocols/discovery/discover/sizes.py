"""How many of a ranking's best to take, and the curve of how faithful each number is."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pandas as pd

from circuiteval.core import note
from circuiteval.prompts import OTHER
from circuiteval.protocols import RunContext, RunKind
from circuiteval.protocols.discovery.discover.ranking import Scores
from circuiteval.protocols.framework.runs import Runs, normalized
from circuiteval.stats import interval, mean_with_interval, observed, with_interval
from circuiteval.stats.jackknife import across_families, left_out

LARGEST_SIZE = 200_000  # more edges wouldn't fit into a YAML file that can be read back
CURVE_BEYOND = 5  # the curve ends at this many times the chosen size
# The sizes from 10 to 100, which repeat at every power of ten.
COARSE = (10, 15, 20, 30, 50, 70)
FINE = (10, 11, 12, 13, 15, 17, 20, 22, 25, 27, 30, 33, 36, 40, 45, 50, 55, 60, 70, 80, 90)

Gap = Callable[[RunContext, Runs], float]  # how far from 1 a circuit is, where 0 is the empty run and 1 the full one


def choose_size(
    seen: RunContext, scores: Scores, within: float, trained: bool, for_other_templates: bool = False
) -> tuple[int, str]:
    """Return the smallest size that is faithful, or else the nearest, and a sentence that says which.

    A ranking that wasn't trained to lower the KL isn't held to it.
    """
    sizes = _grid(scores)
    gap: Gap = _gap_in
    rule = f"a faithfulness within {within:g} of 1 on the ranking prompts"
    if trained:
        # The KL falls steadily, so coarse steps find where to begin. Faithfulness jumps, and needs fine ones.
        first, is_met = _nearest(seen, scores, sizes, partial(_gap_in, name="kl"), within)
        too_small = max((size for size in sizes if size < first), default=0)
        sizes = [size for size in _grid(scores, FINE) if size > too_small] if is_met else sizes
        gap = partial(_widest_gap, for_other_templates=for_other_templates)
        rule += f", and a KL below {within:g} of the empty run's, both with their whole 95% intervals"
    size, is_met = _nearest(seen, scores, sizes, gap, within)
    if is_met:
        return size, f"That was the smallest size on a grid with {rule}."
    none = f"No size up to {sizes[-1]:,} {scores.candidates.plural} had {rule}, so the nearest, {size:,}, was taken."
    remedy = "Try more prompts, or another protocol.method or ablation."
    if scores.candidates.positions and not scores.candidates.covers_all_tokens:
        remedy = f"Everything is ablated at the tokens that protocol.positions leaves out, so add {OTHER} to it."
    note(f"{none} {remedy}")
    return size, none


def enough(seen: RunContext, scores: Scores, within: float) -> int:
    """Return about how many a ranking needs to be near the model in both LD and KL. It is half of all at most."""

    def in_both(seen: RunContext, runs: Runs) -> float:
        return max(_gap_in(seen, runs), _gap_in(seen, runs, "kl"))

    size, is_met = _nearest(seen, scores, _grid(scores), in_both, within)
    return size if is_met else _grid(scores)[-1]


def _nearest(seen: RunContext, scores: Scores, sizes: Sequence[int], gap: Gap, within: float) -> tuple[int, bool]:
    """Return the first size whose gap is `within`, or else that with the least gap, and whether it is within."""
    gaps = {}
    for size in sizes:
        (runs,) = seen.runs([scores.best(size)], RunKind.CIRCUIT)
        gaps[size] = gap(seen, runs)
        if gaps[size] <= within:
            return size, True
    return min(gaps, key=lambda size: (not scores.best(size), gaps[size])), False


def _gap_in(seen: RunContext, runs: Runs, name: str = "ld") -> float:
    return abs(1 - observed(partial(normalized, runs, name=name), len(seen.prompts)))


def _widest_gap(seen: RunContext, runs: Runs, for_other_templates: bool) -> float:
    """Return the gap at the furthest end of LD's and the KL's intervals.

    Training flatters a circuit on its own prompts, so one that only just passes there fails on others.
    """
    ends: list[float] = []
    for name in ("ld", "kl"):
        statistic = partial(normalized, runs, name=name)
        value = observed(statistic, len(seen.prompts))
        ends += interval(statistic, seen.sample, seen.seed) or [value]
        # LD varies so widely across templates that no small circuit would pass.
        if for_other_templates and name == "kl":
            ends += across_families(value, left_out(statistic, seen.sample)) or []
    return max(abs(1 - end) for end in ends)


def curve(sides: Mapping[str, RunContext], scores: Scores, chosen: int) -> pd.DataFrame:
    """Return a table of faithfulness and KL by size, for each side that has prompts."""
    sizes = sorted({chosen, *(size for size in _grid(scores) if size <= CURVE_BEYOND * chosen)})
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


def _grid(scores: Scores, steps: Sequence[int] = COARSE) -> list[int]:
    """Return the sizes to try, up to half of the candidates. All would always be faithful, and explain nothing."""
    sizes = {math.ceil(step * 10**power / 10) for power in range(6) for step in steps}
    return sorted(size for size in sizes if size <= min(max(1, len(scores.candidates) // 2), LARGEST_SIZE))
