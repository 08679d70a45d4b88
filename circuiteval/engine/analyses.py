"""What the engine computes besides interventions. A module is imported on first use, since it imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "activity": "engine.activity",
    "direct_effects": "engine.attribution.direct_effects",
    "editing": "engine.editing",
    "features": "engine.attribution.features",
    "generation": "engine.generation",
    "gradients": "engine.attribution.gradients",
    "heads": "engine.heads",
    "lens": "engine.tracing.lens",
    "masks": "engine.masks.gradient",
    "nodes": "engine.nodes",
    "predictions": "engine.predictions",
    "sae": "models.sae",
    "scoring": "engine.scoring",
    "single": "engine.single",
    "trace": "engine.tracing.trace",
}

if TYPE_CHECKING:
    from circuiteval.engine import activity, editing, generation, heads, nodes, predictions, scoring, single  # noqa: F401
    from circuiteval.engine.attribution import direct_effects, features, gradients  # noqa: F401
    from circuiteval.engine.masks import gradient as masks  # noqa: F401
    from circuiteval.engine.tracing import lens, trace  # noqa: F401
    from circuiteval.models import sae  # noqa: F401
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(name)
        return import_module(f"circuiteval.{_MODULES[name]}")
