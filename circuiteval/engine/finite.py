"""A guard against overflow, after which an argmax would still name a token."""

from torch import Tensor

from circuiteval.core.errors import InputError


def checked(logprobs: Tensor) -> Tensor:
    if logprobs.isnan().any():
        raise InputError("The model's output isn't a number, as happens when it overflows. Use model.dtype=float32.")
    return logprobs
