"""How far the absolute effects inside a circuit stand apart from those outside it."""

from collections.abc import Callable

import numpy as np

from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Comparison, Findings
from circuiteval.stats import Resample, Sample, ratio
from circuiteval.stats.bootstrap import CELLS_AT_ONCE

Effects = tuple[np.ndarray, np.ndarray]  # a value for each [prompt, component], and whether each is in the set
Separation = Callable[[Effects, Resample], np.ndarray]


def of_sizes(statistic: Callable[[np.ndarray], np.ndarray], values: np.ndarray, resample: Resample) -> np.ndarray:
    """Apply `statistic` to the absolute means, [resample, component], in blocks, as there may be millions."""
    at_once = max(1, CELLS_AT_ONCE // values.shape[1])
    weights = (resample.counts / resample.sizes[:, None]).astype(values.dtype)
    blocks = (weights[start : start + at_once] for start in range(0, len(weights), at_once))
    return np.concatenate([statistic(np.abs(block @ values).astype(float)) for block in blocks])


def d_prime(effects: Effects, resample: Resample) -> np.ndarray:
    """Return the gap between the mean absolute effects inside and outside the set, in pooled SDs."""

    def of(sizes: np.ndarray) -> np.ndarray:
        own = sizes[:, effects[1]]
        rest = sizes[:, ~effects[1]]
        spread = np.sqrt((own.var(axis=1, ddof=1) + rest.var(axis=1, ddof=1)) / 2)
        return ratio(own.mean(axis=1) - rest.mean(axis=1), spread)

    return of_sizes(of, effects[0], resample)


def auroc(effects: Effects, resample: Resample) -> np.ndarray:
    """Return the chance that a member's absolute effect exceeds that of a component outside the set."""

    def of(sizes: np.ndarray) -> np.ndarray:
        own = sizes[:, effects[1]]
        rest = np.sort(sizes[:, ~effects[1]], axis=1)
        # A tie counts half.
        below = [
            [row.searchsorted(each, side) for side in ("left", "right")] for each, row in zip(own, rest, strict=True)
        ]
        return np.mean(below, axis=(1, 2)) / rest.shape[1]

    return of_sizes(of, effects[0], resample)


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
    level = context.graph.level
    if min(len(context.selection), len(context.selection.complement())) < least:
        findings.undefined(metric_id, f"It needs {least} or more {level} inside the circuit, and outside it.")
        return
    own, *random = ((values, each.mask) for each in [context.selection, *context.random_sets()])
    same = f"The effects don't vary between {level}."
    evidence = Comparison(own, sample, random)
    findings.compare(metric_id, statistic, evidence, smooth=statistic is d_prime, why_undefined=same, note=note)
