"""The guard against overflow, after which an argmax would still name a token, and a NaN pass for undefined."""

from torch import Tensor

from circuiteval.core.errors import InputError


class NotFinite(InputError, FloatingPointError):
    """Bad input, since another dtype or another checkpoint is the remedy."""

    def __str__(self) -> str:
        return (
            f"The model's {self.args[0]} isn't finite, as happens when it overflows. "
            "Use model.dtype=float32, or check the checkpoint's weights."
        )


def checked(values: Tensor, what: str = "output") -> Tensor:
    """Minus infinity passes: it is the log-probability of a token that can't come."""
    if not (values < float("inf")).all():
        raise NotFinite(what)
    return values
