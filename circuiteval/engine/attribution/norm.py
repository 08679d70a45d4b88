"""A norm taken apart, for the backward passes that treat its divisor by hand."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.models.model import Model, norm_parts

Stream = Float[Tensor, "*rows d_model"]


class Norm:
    """A norm of the residual stream: gain * x / sd plus a constant, where x is centred if the norm centres it."""

    def __init__(self, model: Model, bridged: Any) -> None:
        self.centres, self.gain, self.epsilon = norm_parts(model, bridged)

    def centre(self, values: Tensor) -> Tensor:
        """Subtract each row's mean in place, if the norm does."""
        return values.sub_(values.mean(-1, keepdim=True)) if self.centres else values

    def standardised(self, stream: Stream) -> tuple[Stream, Float[Tensor, "*rows 1"]]:
        """Return x / sd, and sd."""
        centred = self.centre(stream.to(torch.promote_types(stream.dtype, torch.float32), copy=True))
        sd = (centred.square().mean(-1, keepdim=True) + self.epsilon).sqrt()
        return centred / sd, sd
