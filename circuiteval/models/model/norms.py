"""A model's norms taken apart: centre the input or not, divide by its root mean square, and multiply by a gain."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from circuiteval.models.families import NormKind
from circuiteval.models.model.bridged import Model


class NormParts(NamedTuple):
    centres: bool
    gain: Tensor | float  # in float32 at least; 1 for a norm with no weight
    epsilon: float


def norm_kind(model: Model, norm: Any = None) -> NormKind:
    """Return the kind of a bridged norm: from the family's row or, outside the table, from TransformerLens."""
    if model.info.family:
        return model.info.family.norm
    config = model.bridge.cfg
    centres = config.normalization_type in ("LN", "LNPre") and not config.final_rms
    return NormKind(centres, gain_offset=int(getattr(norm, "uses_weight_offset", False)))


def norm_parts(model: Model, norm: Any) -> NormParts:
    """Take a bridged norm apart. None stands for no norm, whose gain is 1."""
    kind = norm_kind(model, norm)
    module = getattr(norm, "original_component", None)
    weight = getattr(module, "weight", None)
    gain = 1.0 if weight is None else weight.detach().to(torch.promote_types(weight.dtype, torch.float32))
    epsilon = getattr(module, "eps", None) or getattr(module, "variance_epsilon", 0)
    return NormParts(kind.centres, gain if weight is None else gain + kind.gain_offset, epsilon)
