"""One traced prompt: its maps, their peaks where those stand out from the noise, and its rows in the tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuiteval.core import quoted
from circuiteval.engine import analyses
from circuiteval.stats import Resample, observed

LEAST_SHARE = 0.1  # of the probability that the noise took
LEVEL = 0.01  # of the one-sided t-test over the noise draws
STANDS_OUT = f"brings back {LEAST_SHARE:.0%} of what the noise took, and more than chance over the noise draws"
KINDS = {"mlp": "MLP", "attention": "attention", "residual": "residual"}
NO_LOSS = "Noise on the subject hardly lowers the answer's probability, so there is nothing to recover"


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


@dataclass(frozen=True)
class TracedPrompt:
    case: int
    role: str  # "prompt" or "anchor"
    prompt: str
    answer: str
    subject: str
    window: int  # in layers
    completion: "analyses.scoring.Completion"
    tokens: list[str]
    subject_tokens: tuple[int, ...]
    trace: "analyses.trace.Trace"
    min_loss: float

    @property
    def kinds(self) -> dict[str, str]:
        """The kinds of map that this model has, each with its name."""
        return {kind: name for kind, name in KINDS.items() if kind in self.trace.restored}

    @property
    def hurt(self) -> bool:
        return is_hurt(self.trace, self.min_loss)

    def candidates(self, kind: str) -> range:
        """Return the tokens at which the map may peak. The last token's residual stream trivially restores all."""
        tokens = range(self.subject_tokens[0], len(self.tokens))
        return tokens[:-1] if kind == "residual" and len(tokens) > 1 else tokens

    def peak(self, kind: str, among: Sequence[int] | None = None) -> Peak | None:
        """Return the map's peak, or its peak among these tokens."""
        return peak_of(self.trace, kind, among or self.candidates(kind), self.min_loss)

    def highest(self, kind: str, resample: Resample) -> np.ndarray:
        """Return the map's highest probability, which is sought anew in each resample of the noise draws."""
        cells = self.trace.restored[kind][:, self.candidates(kind), first_layer(kind) :]
        return resample.mean(cells.reshape(len(cells), -1)).max(axis=1)

    def mlp0(self, resample: Resample) -> np.ndarray:
        """Return the probability with MLP 0 alone restored, at the subject's best token."""
        return resample.mean(self.trace.restored["mlp"][:, self.subject_tokens, 0]).max(axis=1)

    def summary(self) -> dict[str, Any]:
        """Return its row of the table `prompts`."""
        peaks = {kind: self.peak(kind) for kind in self.kinds}
        row = {name: getattr(self, name) for name in ("case", "role", "prompt", "answer", "subject", "window")}
        row |= {"clean": self.trace.clean, "noised": self.trace.noised.mean()}
        row |= {"mlp0": observed(self.mlp0, len(self.trace.noised))} if "mlp" in peaks else {}
        row["has_peak"] = any(peaks.values())
        for kind, peak in peaks.items():
            values = np.array([peak.probability, peak.token, peak.layer] if peak else [np.nan] * 3)
            row |= {f"{kind}_{name}": value for name, value in zip(("peak", "position", "layer"), values, strict=True)}
        return row

    def cells(self) -> list[dict[str, Any]]:
        """Return its rows of the table `cells`: one for each map, token and layer."""
        return [
            {
                "case": self.case,
                "role": self.role,
                "kind": kind,
                "position": position,
                "token": self.tokens[position],
                "in_subject": position in self.subject_tokens,
                "layer": layer,
                "probability": probability,
            }
            for kind, restored in self.trace.restored.items()
            for (position, layer), probability in np.ndenumerate(restored.mean(0))
        ]

    def in_words(self) -> str:
        text = (
            f"{quoted(self.prompt)} gives {quoted(self.answer)} p = {self.trace.clean:.2g}, and "
            f"{self.trace.noised.mean():.2g} with noise on {quoted(self.subject)}."
        )
        if not self.hurt:
            return f"{text} {NO_LOSS}."
        if "mlp" in self.kinds:
            text += f" MLP 0 alone restores it to {observed(self.mlp0, len(self.trace.noised)):.2g}."
        return f"{text} Peaks: {'; '.join(f'{name} {self._peak_in_words(kind)}' for kind, name in self.kinds.items())}."

    def _peak_in_words(self, kind: str) -> str:
        if not (peak := self.peak(kind)):
            return "none that stands out"
        tied = f" ({peak.tied[0]} to {peak.tied[-1]} tie)" if len(peak.tied) > 1 else ""
        return f"{peak.probability:.2g} at {quoted(self.tokens[peak.token])}, layer {peak.layer}{tied}"
