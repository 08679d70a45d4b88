"""What a run keeps of an estimate, so that its difference from another run's can be given an interval.

The resamples are seeded by the rows themselves, and taken in the order of their keys. So two runs on the same prompts
share them whatever their seeds or tokenizers, and two runs on other prompts have independent ones.
"""

from dataclasses import dataclass

import numpy as np

from circuiteval.core import digest
from circuiteval.core.seeds import Stream, generator
from circuiteval.stats.bootstrap import Interval, Statistic, around, percentiles, resampled
from circuiteval.stats.jackknife import across_families, left_out
from circuiteval.stats.sample import Sample


@dataclass(frozen=True, eq=False)
class Replicates:
    rows: str  # a hash of the rows
    resampled: np.ndarray  # the statistic of each bootstrap resample
    families: str  # a hash of the rows with their families
    left_out: np.ndarray  # the statistic without each family; empty where there is no interval across templates


def replicates_of(statistic: Statistic, sample: Sample, own_resamples: np.ndarray, smooth: bool) -> Replicates:
    """Return the replicates of a statistic. `own_resamples` are the values behind its own interval."""
    keys = list(zip(sample.keys.tolist(), sample.labels.tolist(), strict=True))
    # Rows that have no names are known to be the same only where every figure is.
    rows = digest(sorted(keys) if sample.named else own_resamples.tolist())
    place = {key: i for i, key in enumerate(sorted(set(keys)))}
    rng = generator(int(rows, 16), Stream.REPLICATES)
    values = resampled(statistic, sample, rng, np.array([place[key] for key in keys]))
    families = [] if sample.families is None else sorted(zip(keys, sample.families.tolist(), strict=True))
    return Replicates(rows, values, digest(families), left_out(statistic, sample) if smooth else np.empty(0))


def difference_intervals(difference: float, a: Replicates, b: Replicates) -> tuple[Interval | None, Interval | None]:
    """Return the intervals of b − a over prompts and across templates."""
    over_prompts = around(difference, percentiles(_minus(b.resampled, a.resampled)))
    if a.families == b.families:
        return over_prompts, across_families(difference, _minus(b.left_out, a.left_out))
    return over_prompts, across_families(difference, a.left_out, b.left_out)


def _minus(b: np.ndarray, a: np.ndarray) -> np.ndarray:
    """Subtract. Two values that are infinite in the same direction differ by 0."""
    return np.subtract(b, a, out=np.zeros(len(a)), where=a != b) if len(a) == len(b) else np.empty(0)
