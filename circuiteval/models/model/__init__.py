"""A model with its weights, behind a TransformerLens bridge. Of `models`, only this package imports torch."""

from circuiteval.models.model.bridged import Model, NormParts, gradient_tolerance, norm_kind, norm_parts, tolerance
from circuiteval.models.model.devices import choose_device, slow_dtype
from circuiteval.models.model.editing import applied, is_transposed, output_matrix, weights_digest, with_its_edit
from circuiteval.models.model.loading import adopt_model, load_model
from circuiteval.models.model.torch_settings import full_precision, torch_defaults
