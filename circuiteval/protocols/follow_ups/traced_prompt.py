"""One traced prompt: its maps, their peaks, and its rows in the tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuiteval.core import quoted
from circuiteval.engine import analyses
from circuiteval.protocols.follow_ups.peaks import Peak, first_layer, is_hurt, peak_of
from circuiteval.stats import Resample, observed

KINDS = {"mlp": "MLP", "attention": "attention", "residual": "residual"}
NO_LOSS = "Noise on the subject hardly lowers the answer's probability, so there is nothing to recover"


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
        row |= {"mlp0": self._observed_mlp0()} if "mlp" in peaks else {}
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
            text += f" MLP 0 alone restores it to {self._observed_mlp0():.2g}."
        return f"{text} Peaks: {'; '.join(f'{name} {self._peak_in_words(kind)}' for kind, name in self.kinds.items())}."

    def _peak_in_words(self, kind: str) -> str:
        if not (peak := self.peak(kind)):
            return "none that stands out"
        tied = f" ({peak.tied[0]} to {peak.tied[-1]} tie)" if len(peak.tied) > 1 else ""
        return f"{peak.probability:.2g} at {quoted(self.tokens[peak.token])}, layer {peak.layer}{tied}"

    def _observed_mlp0(self) -> float:
        return observed(self.mlp0, len(self.trace.noised))
