"""The names of what is read from a run, and the refusal of values that overflowed."""

from jaxtyping import Float
from torch import Tensor

from circuiteval.core import InputError
from circuiteval.engine.intervention import ReadoutLevel

UNEMBEDDED_AT_ONCE = 128

Readouts = dict[str, Float[Tensor, "prompt ..."]]  # by name
NAMES = {
    ReadoutLevel.VOCAB: ("logprob", "prob", "wrong_prob", "top1", "kl"),
    ReadoutLevel.LOGITS: ("ld_centered", "top_logits"),
    ReadoutLevel.TOKENS: ("token_nll",),
    ReadoutLevel.RAW: ("logits",),
    ReadoutLevel.LOGPROBS: ("logprobs",),
}


class NotFinite(InputError, FloatingPointError):
    """Overflow, after which an argmax would still name a token. It is bad input: another dtype is the remedy."""

    def __str__(self) -> str:
        return (
            f"The model's {self.args[0]} isn't finite, as happens when it overflows. "
            "Use model.dtype=float32, or check the checkpoint's weights."
        )


def checked(values: Tensor, what: str = "output") -> Tensor:
    """Return the values, and refuse NaN and infinity. Minus infinity passes: it is an impossible token's."""
    if not (values < float("inf")).all():
        raise NotFinite(what)
    return values


def readout_names(readout: ReadoutLevel) -> list[str]:
    return ["ld", *(name for flag in readout for name in NAMES[flag])]


def log_softmax(logits: Tensor) -> Tensor:
    return logits.float().log_softmax(-1)
