"""The architectures whose blocks are known well enough for the engine to compute them itself."""

from typing import Any

from circuiteval.core import InputError, listed

EDGE_FAMILIES = {
    "gpt2": "GPT-2",
    "gpt_neox": "GPT-NeoX",
    "llama": "Llama",
    "mistral": "Mistral",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    "gemma2": "Gemma 2",
    "gemma3_text": "Gemma 3",
}
HEADLESS_LAYERS = ("linear_attention", "conv", "mamba")
JUDGE_NODES = "Set circuit.level=nodes to judge the circuit's heads and MLPs, each with all its edges."


def is_parallel(config: Any) -> bool | None:
    """Whether a layer's heads and its MLP read the same stream. None where that isn't known."""
    text = config.get_text_config()
    if text.model_type not in EDGE_FAMILIES:
        return None
    return text.model_type == "gpt_neox" and bool(text.use_parallel_residual)


def unknown_part(config: Any) -> str | None:
    """What keeps the engine from computing this model's blocks itself."""
    text = config.get_text_config()
    if text.model_type not in EDGE_FAMILIES:
        return f"the {text.model_type} architecture"
    # The check at load uses short prompts, so it wouldn't notice this one.
    if (getattr(text, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        return "rotary embeddings that depend on the prompt's length"
    if getattr(text, "use_bidirectional_attention", False):
        return "attention that also looks ahead"
    if getattr(config, "quantization_config", None):
        return "quantised weights"
    return None


def layer_without_heads(config: Any) -> str | None:
    """What a hybrid model's config shows. Any other is found out when its weights load."""
    for layer, kind in enumerate(getattr(config.get_text_config(), "layer_types", None) or ()):
        if kind in HEADLESS_LAYERS:
            return f"it is a hybrid, whose layer {layer} is of the type {kind} and has no attention heads"
    return None


def no_edges(model: str, cause: str, remedy: str = JUDGE_NODES) -> InputError:
    return InputError(
        f"Edges can't be run on {model}. {cause}. They run on {listed(list(EDGE_FAMILIES.values()))}. {remedy}"
    )
