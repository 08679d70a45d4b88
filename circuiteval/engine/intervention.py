"""What the engine is asked to do, as data."""

from dataclasses import dataclass
from enum import Enum, Flag, auto

from circuiteval.circuits.circuit import NodeSet, Universe


class RunKind(Enum):
    CIRCUIT = "circuit-only"  # everything but the sites is ablated
    KNOCKOUT = "knockout"  # only the sites are ablated
    RESTORED = "restored"  # everything is ablated, but the sites are set to their outputs in the full run


@dataclass(frozen=True)
class Intervention:
    kind: RunKind
    sites: NodeSet

    def simplest(self, universe: Universe) -> "Intervention":
        """`FULL` or `EMPTY` where it is one of them by another name."""
        whole = len(self.sites) == len(universe) and not any(site.at for site in self.sites)
        if self.sites and not whole:
            return self
        return FULL if whole != (self.kind is RunKind.KNOCKOUT) else EMPTY


FULL = Intervention(RunKind.KNOCKOUT, ())
EMPTY = Intervention(RunKind.CIRCUIT, ())


class ReadoutLevel(Flag):
    """What to read beside LD, which needs only the answers' columns of the unembedding."""

    LD = 0
    VOCAB = auto()  # logprob, prob, wrong_prob, top1, kl
    LOGITS = auto()  # ld_centered, top_logits
    TOKENS = auto()  # token_nll; not for restored runs, where only the last position means anything
    LOGPROBS = auto()  # logprobs: the whole distribution, for checking one executor against another
