"""How far the absolute effects inside a circuit stand apart from those outside it."""

from collections.abc import Callable

import numpy as np

from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Comparison, Findings
from circuiteval.stats import Resample, Sample, ratio
from circuiteval.stats.bootstrap import CELLS_AT_ONCE

# From the absolute effects inside a set and those outside it, each [resample, component], to a value per resample.
Separation = Callable[[np.ndarray, np.ndarray], np.ndarray]


def of_sizes(statistic: Callable[[np.ndarray], np.ndarray], values: np.ndarray, resample: Resample) -> np.ndarray:
    """Apply `statistic` to the absolute means, [resample, component], in blocks, as there may be millions."""
    at_once = max(1, CELLS_AT_ONCE // values.shape[1])
    weights = (resample.counts / resample.sizes[:, None]).astype(values.dtype)
    blocks = (weights[start : start + at_once] for start in range(0, len(weights), at_once))
    return np.concatenate([statistic(np.abs(block @ values).astype(float)) for block in blocks])


def d_prime(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Return the gap between the mean absolute effects inside and outside the set, in pooled SDs."""
    spread = np.sqrt((inside.var(axis=1, ddof=1) + outside.var(axis=1, ddof=1)) / 2)
    return ratio(inside.mean(axis=1) - outside.mean(axis=1), spread)


def auroc(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Return the chance that a member's absolute effect exceeds that of a component outside the set."""
    pairs = zip(inside, np.sort(outside, axis=1), strict=True)
    below = [[rest.searchsorted(own, side) for side in ("left", "right")] for own, rest in pairs]  # a tie counts half
    return np.mean(below, axis=(1, 2)) / outside.shape[1]


def compare_separation(
    context: RunContext,
    findings: Findings,
    metric_id: str,
    statistic: Separation,
    values: np.ndarray,
    sample: Sample,
    note: str | None = None,
) -> None:
    """Add a separation statistic of `values`, [prompt, component], for the circuit and its random sets."""
    least = 2 if statistic is d_prime else 1
    plural = context.graph.plural
    if min(len(context.selection), len(context.selection.complement())) < least:
        findings.undefined(metric_id, f"It needs {least} or more {plural} inside the circuit, and outside it.")
        return

    def of_set(members: np.ndarray, resample: Resample) -> np.ndarray:
        return of_sizes(lambda sizes: statistic(sizes[:, members], sizes[:, ~members]), values, resample)

    evidence = Comparison(context.selection.mask, sample, [each.mask for each in context.random_sets()])
    same = f"The effects don't vary between {plural}."
    findings.compare(metric_id, of_set, evidence, smooth=statistic is d_prime, why_undefined=same, note=note)
