"""What an attribution is the gradient of, and in which runs that gradient is taken."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from circuiteval.engine.intervention import ReadoutLevel

MetricName = Literal["ld", "prob_diff", "logprob", "kl"]


def prob_diff(readouts: Mapping[str, Any]) -> Any:
    return readouts["prob"] - readouts["wrong_prob"]


@dataclass(frozen=True)
class Objective:
    metric: MetricName = "ld"
    steps: int | None = None  # of EAP-IG; None is EAP, which takes the gradient in the full run

    @property
    def readout(self) -> ReadoutLevel:
        return ReadoutLevel.LD if self.metric == "ld" else ReadoutLevel.VOCAB

    @property
    def alphas(self) -> list[float]:
        """For each run, how far the token embeddings lie from their ablated value towards the prompt's."""
        return [step / self.steps for step in range(self.steps)] if self.steps else [1.0]

    def value(self, readouts: Mapping[str, Any]) -> Any:
        """Return the metric on each prompt, from a run's arrays or tensors."""
        return prob_diff(readouts) if self.metric == "prob_diff" else readouts[self.metric]

    def gain(self, readouts: Mapping[str, Any]) -> Any:
        """Return the metric, signed so that higher is better."""
        return -self.value(readouts) if self.metric == "kl" else self.value(readouts)
