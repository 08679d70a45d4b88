"""A model with its weights, behind a TransformerLens bridge. Of `models`, only this package imports torch."""

from circuiteval.models.model.adopting import adopt_model
from circuiteval.models.model.bridged import Model
from circuiteval.models.model.devices import choose_device, slow_dtype
from circuiteval.models.model.editing import with_its_edit
from circuiteval.models.model.loading import load_model
from circuiteval.models.model.rounding import tolerance
from circuiteval.models.model.torch_settings import full_precision, torch_defaults
