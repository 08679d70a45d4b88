from circuiteval.circuits.choosing import as_judged, placed
from circuiteval.models import ModelInfo

GPT2 = ModelInfo("openai-community/gpt2", "", 12, 12, None, d_model=768, parallel=False, n_kv_heads=12)


def edges_of(circuit, info=GPT2, **choice):
    """The circuit as it is judged in a model, and its selection."""
    return placed(as_judged(circuit, **choice), info)
