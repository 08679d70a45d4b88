"""Models with random weights in the shapes of real ones, and the memory that checking them takes."""

import copy
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig, PretrainedConfig

# Tied to the embedding, a random unembedding would only predict the last token again.
COMMON = {"bos_token_id": 0, "eos_token_id": 0, "tie_word_embeddings": False}
TINY = {"vocab_size": 512, "hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, **COMMON}
LLAMA_3_8B = LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    rms_norm_eps=1e-5,
    rope_parameters={"rope_type": "default", "rope_theta": 500000.0},
    **COMMON,
)
SPREAD = 0.1  # of the gains around 1 and the biases around 0, so that leaving one out shows
# Beside the weights, the largest need is autograd's, through the plain edge executor.
WORKING_SHARE = 0.5
WORKING_BYTES = 2 << 30


class Shape(NamedTuple):
    name: str
    config: PretrainedConfig
    timed_in: torch.dtype  # as a model of this size is usually run


REAL_SHAPES = [
    Shape("GPT-2 small", GPT2Config(**COMMON), torch.float32),
    Shape("Llama 3 8B", LLAMA_3_8B, torch.bfloat16),
]
TINY_SHAPES = [
    Shape("Tiny GPT-2", GPT2Config(**TINY), torch.float32),
    Shape("Tiny Llama", LlamaConfig(intermediate_size=224, num_key_value_heads=2, **TINY), torch.bfloat16),
]


@torch.no_grad()
def random_model(shape: Shape, dtype: torch.dtype, device: torch.device) -> Any:
    """Build a model on the device, in which every matrix keeps the size of its input, so that every block matters."""
    torch.manual_seed(0)
    model = _built(shape.config, dtype, device)
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            if weight.ndim == 1:
                weight.normal_(0 if name == "bias" else 1, SPREAD)
            elif isinstance(module, torch.nn.Embedding):
                weight.normal_()
            else:  # GPT-2's matrices are transposed
                weight.normal_(0, getattr(module, "in_features", len(weight)) ** -0.5)
    return model.eval()


def needed_bytes(shape: Shape, dtype: torch.dtype) -> float:
    """Estimate the memory that checking a model takes, without making its weights."""
    weights = sum(weight.nbytes for weight in _built(shape.config, dtype, torch.device("meta")).parameters())
    return weights * (1 + WORKING_SHARE) + WORKING_BYTES


def _built(config: PretrainedConfig, dtype: torch.dtype, device: torch.device) -> Any:
    with device:
        return AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=dtype)
