"""A model with its weights, behind a TransformerLens bridge. Of `models`, only this package imports torch."""

from circuiteval.models.model.bridged import TOLERANCE, Model, NormParts, norm_parts
from circuiteval.models.model.editing import applied, is_transposed, output_matrix, weights_digest, with_its_edit
from circuiteval.models.model.footprint import footprint_of, require_room
from circuiteval.models.model.loading import adopt_model, load_model
from circuiteval.models.model.memory import free_bytes
from circuiteval.models.model.precision import HALF, float32_linear, float32_logits, in_float32
from circuiteval.models.model.torch_settings import (
    AbsentDevice,
    choose_device,
    full_precision,
    slow_dtype,
    torch_defaults,
)
