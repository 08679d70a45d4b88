"""What the engine computes besides interventions. A module is imported on first use, since it imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "direct_effects": "engine.attribution.direct_effects",
    "edited": "engine.editing.edited",
    "features": "engine.attribution.features",
    "generation": "engine.generation",
    "gradients": "engine.attribution.gradients",
    "heads": "engine.heads.last_token",
    "lens": "engine.tracing.lens",
    "rome": "engine.editing.rome",
    "sae_loading": "models.sae.loading",
    "scoring": "engine.scoring",
    "trace": "engine.tracing.trace",
    "weights": "engine.heads.weights",
}

if TYPE_CHECKING:
    from circuiteval.engine import generation, scoring  # noqa: F401
    from circuiteval.engine.attribution import direct_effects, features, gradients  # noqa: F401
    from circuiteval.engine.editing import edited, rome  # noqa: F401
    from circuiteval.engine.heads import last_token as heads  # noqa: F401
    from circuiteval.engine.heads import weights  # noqa: F401
    from circuiteval.engine.tracing import lens, trace  # noqa: F401
    from circuiteval.models.sae import loading as sae_loading  # noqa: F401
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(name)
        return import_module(f"circuiteval.{_MODULES[name]}")
