"""Faithfulness by size: the size that is taken, and the curve around it."""

import math
from collections.abc import Mapping
from functools import partial

import pandas as pd

from circuiteval.core import note
from circuiteval.protocols import RunContext, RunKind
from circuiteval.protocols.discovery.discover.ranking import Candidates
from circuiteval.protocols.framework.runs import normalized
from circuiteval.stats import observed, with_interval

LARGEST_SIZE = 200_000  # more edges wouldn't fit into a YAML file that can be read back
GRID = sorted({math.ceil(step * 10**power) for power in range(6) for step in (1, 1.5, 2, 3, 5, 7)})
CURVE_BEYOND = 5  # the curve ends at this many times the chosen size


def smallest_faithful(seen: RunContext, candidates: Candidates, within: float) -> tuple[int, str]:
    """Return the smallest size on the grid that is faithful, or else the nearest, and a sentence that says which."""
    gaps = {}
    near = f"a faithfulness within {within:g} of 1 on the ranking prompts"
    for size in _grid(candidates):
        (runs,) = seen.runs([candidates.best(size)], RunKind.CIRCUIT)
        gaps[size] = abs(1 - observed(partial(normalized, runs), len(seen.prompts)))
        if gaps[size] <= within:
            return size, f"That was the smallest size on a grid with {near}."
    nearest = min(gaps, key=lambda size: (not candidates.best(size), gaps[size]))
    none = f"No size up to {max(gaps):,} {candidates.graph.level} had {near}, so the nearest, {nearest:,}, was taken."
    note(f"{none} Try another protocol.method or ablation.")
    return nearest, none


def curve(sides: Mapping[str, RunContext], candidates: Candidates, chosen: int) -> pd.DataFrame:
    """Return a table of faithfulness by size, for each side that has prompts."""
    sizes = sorted({chosen, *(size for size in _grid(candidates) if size <= CURVE_BEYOND * chosen)})
    circuits = [candidates.best(size) for size in sizes]
    return pd.DataFrame(
        {"prompts": name, "size": size, "after_pruning": len(circuit), "chosen": size == chosen}
        | with_interval("f", partial(normalized, runs), side.sample, side.seed, side.undefined_reason)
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


def _grid(candidates: Candidates) -> list[int]:
    """Return the sizes to try, up to half of the graph. All of it would always be faithful, and explain nothing."""
    return [size for size in GRID if size <= min(max(1, len(candidates.graph) // 2), LARGEST_SIZE)]
