"""Finding the peak of a causal trace's map: its best token and layer, if that stands out from the noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circuiteval.engine import analyses

LEAST_SHARE = 0.1  # of the probability that the noise took
LEVEL = 0.01  # of the one-sided t-test over the noise draws
STANDS_OUT = f"brings back {LEAST_SHARE:.0%} of what the noise took, and more than chance over the noise draws"


@dataclass(frozen=True)
class Peak:
    token: int
    layer: int
    probability: float
    tied: range  # the layers around it that aren't clearly lower, at the same token


def first_layer(kind: str) -> int:
    """Return the first layer at which a map may peak. MLP 0 is reported apart, as it can undo the noise alone."""
    return int(kind == "mlp")


def is_hurt(trace: "analyses.trace.Trace", min_loss: float) -> bool:
    """Return whether the noise takes more than the share `min_loss` of the answer's probability."""
    return bool(trace.noised.mean() < (1 - min_loss) * trace.clean)


def peak_of(trace: "analyses.trace.Trace", kind: str, tokens: Sequence[int], min_loss: float) -> Peak | None:
    """Return the best token and layer among these tokens, or None if it doesn't stand out."""
    first = first_layer(kind)
    means = trace.restored[kind].mean(0)[list(tokens), first:]
    if not (means.size and is_hurt(trace, min_loss)):
        return None
    row, column = np.unravel_index(means.argmax(), means.shape)
    token = tokens[row]
    layer = first + int(column)
    by_layer = trace.restored[kind][:, token].T
    gains = by_layer[layer] - trace.noised
    if gains.mean() < LEAST_SHARE * (trace.clean - trace.noised.mean()) or not _significantly_positive(gains):
        return None
    lower = [i for i, each in enumerate(by_layer) if i < first or _significantly_positive(by_layer[layer] - each)]
    start = max((i for i in lower if i < layer), default=-1) + 1
    tied = range(start, min((i for i in lower if i > layer), default=len(by_layer)))
    return Peak(token, layer, float(means.max()), tied)


def _significantly_positive(differences: np.ndarray) -> bool:
    from scipy.special import stdtrit

    n = len(differences)
    return n > 1 and bool(differences.mean() > stdtrit(n - 1, 1 - LEVEL) * differences.std(ddof=1) / n**0.5)
