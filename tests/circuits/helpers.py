from dataclasses import replace

from circuiteval.circuits import choose, place
from circuiteval.models import ModelInfo

GPT2 = ModelInfo("openai-community/gpt2", "", 12, 12, None, d_model=768, parallel=False, n_kv_heads=12)


def placed(circuit, info=GPT2, **choice):
    """Return a stated circuit as it is judged in a model."""
    return place(choose(circuit, **choice), info)


def selection_in(circuit, n_layers=12, n_heads=12):
    return placed(circuit, replace(GPT2, n_layers=n_layers, n_heads=n_heads)).selection
