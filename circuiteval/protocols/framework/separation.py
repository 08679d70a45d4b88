"""How far the absolute effects inside a circuit stand apart from those outside it.

A graph may have millions of components, and each of thousands of resamples needs the mean effect of every one. So many
resamples' means are one matrix product, and all three figures are taken from it while it is at hand.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from circuiteval.circuits import Selection
from circuiteval.core import bytes_digest
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Comparison, Findings
from circuiteval.stats import Resample, Sample, ratio
from circuiteval.stats.bootstrap import CELLS_AT_ONCE

Figure = Literal["largest", "d_prime", "auroc"]
FEWEST = {"d_prime": 2, "auroc": 1}  # components inside the set, and outside it
RESAMPLES_AT_ONCE = 32  # with fewer, a product spends its time reading the effects


@dataclass(frozen=True, eq=False)
class Effects:
    """Each component's effect on each prompt, and the figures of their absolute means."""

    values: np.ndarray  # [prompt, component]
    _known: dict[tuple[Selection, str], dict[str, np.ndarray]] = field(default_factory=dict, init=False)

    def figure(self, name: Figure, members: Selection, resample: Resample) -> np.ndarray:
        """Return a figure for each resample. The others are kept, since every metric draws the same resamples."""
        key = members, bytes_digest(resample.counts.tobytes())
        if key not in self._known:
            indices = np.flatnonzero(members.mask)
            parts = [_figures(sizes, indices) for sizes in self._sizes(resample)]
            self._known[key] = {each: np.concatenate([part[each] for part in parts]) for each in parts[0]}
        return self._known[key][name]

    def _sizes(self, resample: Resample) -> Iterator[np.ndarray]:
        """Yield the absolute means, as [resample, component], in blocks that the caller may write over."""
        weights = (resample.counts / resample.sizes[:, None]).astype(self.values.dtype)
        components = self.values.shape[1]
        in_block = max(1, CELLS_AT_ONCE // components)
        in_product = min(len(weights), max(in_block, RESAMPLES_AT_ONCE))
        buffer = np.empty((in_product, components), self.values.dtype)  # Fresh memory costs more than the product.
        for some in _in_blocks(weights, in_product):
            for means in _in_blocks(np.matmul(some, self.values, out=buffer[: len(some)]), in_block):
                yield np.abs(means, out=means)


def _in_blocks(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _figures(sizes: np.ndarray, members: np.ndarray) -> dict[str, np.ndarray]:
    """Return the figures that a set of this size allows, each with a value per resample. It writes over `sizes`."""
    figures = {"largest": sizes.max(axis=1).astype(float)}
    count = len(members)
    inside = sizes[:, members]
    # The others in the first columns take the later members' places, which spares a copy of all the rest.
    sizes[:, members[members >= count]] = sizes[:, np.setdiff1d(np.arange(count), members, assume_unique=True)]
    outside = sizes[:, count:]
    for name, statistic in (("d_prime", _d_prime), ("auroc", _auroc)):
        if min(count, outside.shape[1]) >= FEWEST[name]:
            figures[name] = statistic(inside, outside)
    return figures


def _d_prime(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Return the gap between the mean absolute effects inside and outside the set, in pooled SDs."""
    own_mean, own_variance = _mean_and_variance(inside)
    other_mean, other_variance = _mean_and_variance(outside)
    return ratio(own_mean - other_mean, np.sqrt((own_variance + other_variance) / 2))


def _mean_and_variance(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mean and sample variance, in float64 and in half the time of `mean` and `var`."""
    centred = sizes.astype(float)
    mean = centred.mean(axis=1)
    centred -= mean[:, None]
    return mean, np.vecdot(centred, centred) / (sizes.shape[1] - 1)


def _auroc(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Return the chance that a member's absolute effect exceeds that of a component outside the set. It sorts both."""
    inside.sort(axis=1)
    outside.sort(axis=1)
    pairs = zip(inside, outside, strict=True)
    below = [[rest.searchsorted(own, side) for side in ("left", "right")] for own, rest in pairs]  # a tie counts half
    return np.mean(below, axis=(1, 2)) / outside.shape[1]


def compare_separation(
    context: RunContext,
    findings: Findings,
    metric_id: str,
    name: Figure,
    effects: Effects,
    sample: Sample,
    note: str | None = None,
) -> None:
    """Add d′ or the AUROC of some effects, for the circuit and its random sets."""
    least = FEWEST[name]
    plural = context.graph.plural
    if min(len(context.selection), len(context.selection.complement())) < least:
        findings.undefined(metric_id, f"It needs {least} or more {plural} inside the circuit, and outside it.")
        return
    evidence = Comparison(context.selection, sample, context.random_sets())
    same = f"The effects don't vary between {plural}."
    statistic = partial(effects.figure, name)
    findings.compare(metric_id, statistic, evidence, smooth=name == "d_prime", why_undefined=same, note=note)
