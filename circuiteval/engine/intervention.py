"""What the engine is asked to do, as data: which run, what to read from it, and what to take the gradient of."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Any, Literal

from circuiteval.circuits import Selection


class RunKind(Enum):
    CIRCUIT = "circuit-only"  # everything but the selection is ablated
    KNOCKOUT = "knockout"  # only the selection is ablated
    RESTORED = "restored"  # everything is ablated, but the selection is set to its outputs in the full run


@dataclass(frozen=True)
class Intervention:
    kind: RunKind
    selection: Selection | None  # None is the empty selection of any graph

    def simplest(self) -> "Intervention":
        """Return `FULL` or `EMPTY` where the intervention computes the same as one of them, and else itself."""
        whole = self.selection is not None and self.selection.share == 1 and not self.selection.at
        if self.selection and not whole:
            return self
        return FULL if whole != (self.kind is RunKind.KNOCKOUT) else EMPTY


FULL = Intervention(RunKind.KNOCKOUT, None)
EMPTY = Intervention(RunKind.CIRCUIT, None)


class ReadoutLevel(Flag):
    """What to read beside LD, which needs only the answers' columns of the unembedding."""

    LD = 0
    VOCAB = auto()  # logprob, prob, wrong_prob, top1, kl, agrees
    LOGITS = auto()  # ld_centered, top_logits
    TOKENS = auto()  # token_nll; not for restored runs, where only the last position means anything
    RAW = auto()  # logits: all of them, for `InterventionRunner.stream_logits`, which keeps none
    LOGPROBS = auto()  # logprobs: the whole distribution, for checking one executor against another


MetricName = Literal["ld", "prob_diff", "logprob", "kl"]


def prob_diff(readouts: Mapping[str, Any]) -> Any:
    return readouts["prob"] - readouts["wrong_prob"]


@dataclass(frozen=True)
class Objective:
    metric: MetricName = "ld"
    steps: int | None = None  # of EAP-IG; None is EAP, which takes the gradient in the full run
    relp: bool = False  # whether the backward pass follows the rules of relevance patching

    @property
    def method(self) -> str:
        return "RelP" if self.relp else "EAP-IG" if self.steps else "EAP"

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
