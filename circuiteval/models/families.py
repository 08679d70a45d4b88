"""What circuiteval knows about architectures. No other module decides anything by a config's `model_type`.

The engine computes the blocks of the `FAMILIES` itself, which the fast executors and all runs of edges need. A model
of any other architecture runs through TransformerLens's hooks alone.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from circuiteval.core import InputError, listed


class NormKind(NamedTuple):
    centres: bool  # whether it subtracts its input's mean
    gain_offset: int = 0  # its gain is its stored weight plus this


LAYER_NORM = NormKind(centres=True)
RMS_NORM = NormKind(centres=False)
OFFSET_RMS_NORM = NormKind(centres=False, gain_offset=1)


@dataclass(frozen=True)
class Family:
    """How an architecture's blocks differ from Llama's. Optional biases and norms are found in the model itself."""

    name: str
    norm: NormKind = RMS_NORM
    gated_mlp: bool = True
    positions: Literal["learned", "rotary", "rotary_by_layer_type"] = "rotary"
    sliding_window: Literal["never", "every_layer", "by_layer_type"] = "never"
    parallel_setting: str | None = None  # the config's flag for an MLP that reads the same stream as the heads
    caps_scores: bool = False  # whether it soft-caps attention scores; Gemma 3 has the setting too, and ignores it
    bos: bool = True  # whether its prompts begin with BOS by default

    def is_parallel(self, text_config: Any) -> bool:
        return self.parallel_setting is not None and bool(getattr(text_config, self.parallel_setting))

    def window(self, text_config: Any, layer: int) -> int | None:
        """Return how many tokens a layer's attention sees, or None if it sees them all."""
        if self.sliding_window == "by_layer_type":
            return text_config.sliding_window if text_config.layer_types[layer] == "sliding_attention" else None
        return text_config.sliding_window if self.sliding_window == "every_layer" else None


# By `model_type`. The engine checks a row against the model as it loads, but on prompts too short to test a window.
FAMILIES = {
    "gpt2": Family("GPT-2", LAYER_NORM, gated_mlp=False, positions="learned"),
    "gpt_neox": Family("GPT-NeoX", LAYER_NORM, gated_mlp=False, parallel_setting="use_parallel_residual", bos=False),
    "llama": Family("Llama"),
    "mistral": Family("Mistral", sliding_window="every_layer"),
    "qwen2": Family("Qwen2", sliding_window="by_layer_type"),
    "qwen3": Family("Qwen3", sliding_window="by_layer_type"),
    "gemma2": Family("Gemma 2", OFFSET_RMS_NORM, sliding_window="by_layer_type", caps_scores=True),
    "gemma3_text": Family("Gemma 3", OFFSET_RMS_NORM, positions="rotary_by_layer_type", sliding_window="by_layer_type"),
}
HEADLESS_LAYERS = ("linear_attention", "conv", "mamba")
EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
JUDGE_NODES = "Set circuit.level=nodes to judge the circuit's heads and MLPs, each with all its edges."


def mlp_width(text_config: Any) -> int | None:
    """Return the number of neurons in each MLP, where the config gives one for all layers."""
    for setting in ("intermediate_size", "n_inner", "ffn_dim"):
        if hasattr(text_config, setting):
            width = getattr(text_config, setting) or 4 * text_config.hidden_size
            return width if isinstance(width, int) else None
    return None


def why_no_neurons(text_config: Any) -> str | None:
    """Say why the model has no single list of neurons in each layer, if it hasn't."""
    # Some configs keep the count in a part of their own, and some have a count for each layer.
    parts = [text_config, getattr(text_config, "ffn_config", None)]
    if any(getattr(part, setting, None) not in (None, 0, 1) for part in parts for setting in EXPERT_COUNTS):
        return "it is a mixture of experts, in which each token passes through other MLPs"
    return None if mlp_width(text_config) else "its config doesn't give one width for all its MLPs"


def unknown_part(config: Any) -> str | None:
    """Name what keeps the engine from computing this model's blocks itself, if anything does."""
    text = config.get_text_config()
    if text.model_type not in FAMILIES:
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
    """Describe the first layer that the config shows to have no attention. Other hybrids are found as they load."""
    for layer, kind in enumerate(getattr(config.get_text_config(), "layer_types", None) or ()):
        if kind in HEADLESS_LAYERS:
            return f"it is a hybrid, whose layer {layer} is of the type {kind} and has no attention heads"
    return None


def lacks_final_norm(config: Any) -> bool:
    """Tell whether this is an OPT that norms after each layer. TransformerLens knows that only of OPT-350m's widths."""
    return bool(config.model_type == "opt" and not config.do_layer_norm_before)


def has_fixed_batch(config: Any) -> bool:
    """Tell whether the model reshapes its last stream to its input's batch size, so that no hook may add rows."""
    return getattr(config, "model_type", None) in ("gpt_bigcode", "openai-gpt")


def copies_qkv(model_type: str | None, by_engine: bool) -> bool:
    """Tell whether TransformerLens, or the engine if it computes the blocks, copies a fused W_Q, W_K and W_V."""
    return model_type in ("gpt_neox", "bloom", "mpt") or (by_engine and model_type == "gpt2")


def no_edges(model: str, cause: str, remedy: str = JUDGE_NODES) -> InputError:
    """Return the error for a model on which edges can't be run."""
    names = [family.name for family in FAMILIES.values()]
    return InputError(f"Edges can't be run on {model}. {cause}. They run on {listed(names)}. {remedy}")
