"""A selection's runs, and the statistics of them that several protocols share."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from circuiteval.engine.intervention import RunKind
from circuiteval.stats import Resample, Sample, interval, ratio

Readouts = Mapping[str, np.ndarray]
ROUNDING = 1e-3  # of the full run's size; two runs that compute the same thing differ by less


@dataclass(frozen=True)
class Runs:
    """The readouts of one selection's runs, beside those of the full and the empty run."""

    full: Readouts
    empty: Readouts
    by_kind: Mapping[RunKind, Readouts]

    @property
    def circuit(self) -> Readouts:
        return self.by_kind[RunKind.CIRCUIT]

    @property
    def knockout(self) -> Readouts:
        return self.by_kind[RunKind.KNOCKOUT]

    def only(self, rows: np.ndarray) -> "Runs":
        """Return the same runs on some of the prompts."""

        def some(readouts: Readouts) -> Readouts:
            return {name: values[rows] for name, values in readouts.items()}

        return Runs(some(self.full), some(self.empty), {kind: some(each) for kind, each in self.by_kind.items()})


def ld_ratio(runs: Runs, resample: Resample) -> np.ndarray:
    """Return the circuit-only LD over the full LD. This credits the circuit with whatever is never ablated."""
    return ratio(resample.mean(runs.circuit["ld"]), resample.mean(runs.full["ld"]))


def normalized(runs: Runs, resample: Resample, name: str = "ld", kind: RunKind = RunKind.CIRCUIT) -> np.ndarray:
    """Return a readout on a scale from the empty run (0) to the full run (1). By default, the faithfulness."""
    empty = runs.empty[name]
    return ratio(resample.mean(runs.by_kind[kind][name] - empty), resample.mean(runs.full[name] - empty))


def damage(runs: Runs, resample: Resample) -> np.ndarray:
    """Return what the knockout loses: 0 if it is like the full run, and 1 if it is like the empty run."""
    return 1 - normalized(runs, resample, kind=RunKind.KNOCKOUT)


def cannot_do_task(ld: np.ndarray, sample: Sample, seed: int, prompts: str = "these prompts") -> str | None:
    """Return why a share of the full model's LD would mean nothing, or None if the model can do the task."""
    low, high = interval(lambda resample: resample.mean(ld), sample, seed) or (-np.inf, np.inf)
    if low > 0:
        return None
    return (
        f"The model can't do the task on {prompts}: its mean LD is {ld.mean():.2f} [{low:.2f}, {high:.2f}], "
        "which isn't clearly above 0. Use more prompts, easier ones or a stronger model."
    )


def gap_sign(runs: Runs, sample: Sample, seed: int, name: str = "ld") -> int:
    """Return 1 if this readout is clearly higher in the full run than in the empty one, -1 if lower, and else 0."""
    gap = runs.full[name] - runs.empty[name]
    low, high = interval(lambda resample: resample.mean(gap), sample, seed) or (0, 0)
    noise = ROUNDING * abs(runs.full[name].mean())
    return int(low > noise) - int(high < -noise)
