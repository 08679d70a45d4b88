"""One traced prompt: its maps, their peaks, and its rows in the tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from circuiteval.core import quoted
from circuiteval.engine import analyses
from circuiteval.stats import Resample

KINDS = {"mlp": "MLP", "attention": "attention", "residual": "residual"}
NO_LOSS = "Noise on the subject hardly lowers the answer's probability, so there is nothing to recover"


@dataclass(frozen=True)
class Traced:
    about: dict[str, Any]  # the columns that name it in a table
    completion: "analyses.scoring.Completion"
    tokens: list[str]
    subject: tuple[int, ...]
    trace: "analyses.trace.Trace"
    hurt: bool

    @property
    def kinds(self) -> dict[str, str]:
        """Those of `KINDS` that the model has."""
        return {kind: name for kind, name in KINDS.items() if kind in self.trace.restored}

    def candidates(self, kind: str) -> np.ndarray:
        """The tokens at which a peak is sought. The last one's stream recovers everything by construction."""
        tokens = np.arange(self.subject[0], len(self.tokens))
        return tokens[:-1] if kind == "residual" and len(tokens) > 1 else tokens

    def peak(self, kind: str, resample: Resample) -> np.ndarray:
        """Sought anew in each resample of the noise draws."""
        cells = self.trace.restored[kind][:, self.candidates(kind)]
        return resample.mean(cells.reshape(len(cells), -1)).max(axis=1)

    def site(self, kind: str, among: np.ndarray | None = None) -> tuple[int, int]:
        """The token and the layer of the peak; or of the best site among these tokens."""
        tokens = self.candidates(kind) if among is None else among
        means = self.trace.restored[kind].mean(0)[tokens]
        row, layer = np.unravel_index(means.argmax(), means.shape)
        return int(tokens[row]), int(layer)

    def summary(self) -> dict[str, Any]:
        row = self.about | {"clean": self.trace.clean, "noised": self.trace.noised.mean(), "has_peak": self.hurt}
        for kind in self.kinds:
            token, layer = self.site(kind)
            values = {"peak": self.trace.restored[kind][:, token, layer].mean(), "position": token, "layer": layer}
            row |= {f"{kind}_{name}": float(value) if self.hurt else np.nan for name, value in values.items()}
        return row

    def cells(self) -> list[dict[str, Any]]:
        return [
            {
                "case": self.about["case"],
                "role": self.about["role"],
                "kind": kind,
                "position": position,
                "token": self.tokens[position],
                "in_subject": position in self.subject,
                "layer": layer,
                "probability": probability,
            }
            for kind, restored in self.trace.restored.items()
            for (position, layer), probability in np.ndenumerate(restored.mean(0))
        ]

    def in_words(self) -> str:
        about, done = self.about, self.trace
        text = (
            f"{quoted(about['prompt'])} gives {quoted(about['answer'])} p = {done.clean:.2g}, and "
            f"{done.noised.mean():.2g} with noise on {quoted(about['subject'])}."
        )
        if not self.hurt:
            return f"{text} {NO_LOSS}."
        peaks = []
        for kind, name in self.kinds.items():
            token, layer = self.site(kind)
            value = done.restored[kind][:, token, layer].mean()
            peaks.append(f"{name} {value:.2g} at {quoted(self.tokens[token])}, layer {layer}")
        return f"{text} Peaks: {'; '.join(peaks)}."
