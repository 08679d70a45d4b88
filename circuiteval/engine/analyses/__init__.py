"""What the engine computes besides interventions. A module is imported on first use, since it imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from circuiteval.engine.analyses import (
        direct_effects,
        edited,
        features,
        generation,
        gradients,
        heads,
        lens,
        rome,
        sae_loading,
        scoring,
        trace,
        weights,
    )
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
