"""A tiny model of each family in docs/models.md, and where its parts lie."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from transformer_lens import TransformerBridgeConfig
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformer_lens.model_bridge.sources.native import NativeModel

from tests import tiny
from tests.engine import edge_helpers


@dataclass(frozen=True)
class Layout:
    """Paths of modules. Those from `out` on lie inside a layer."""

    build: Callable
    layers: str = "model.layers"
    embed: str = "model.embed_tokens"
    final_norm: str | None = "model.norm"
    unembed: str = "lm_head"
    out: str = "self_attn.o_proj"
    after_attention: str | None = None  # a norm
    mlp: str | None = "mlp"  # the last module before the MLP's output joins the stream
    # Only edges need these.
    before_attention: str = "input_layernorm"
    before_mlp: str = "post_attention_layernorm"
    fused: str | None = None  # one projection for q, k and v

    def given(self):
        """As a user passes it to `evaluate`."""
        model = self.build()
        if not isinstance(model, NativeModel):
            return model
        return build_bridge_from_module(model, "TransformerLensNative", tl_config=copy.deepcopy(model.cfg))


def native_config(**settings):
    shape = {"d_model": 32, "d_head": 8, "d_mlp": 48, "n_layers": tiny.LAYERS, "n_heads": tiny.HEADS}
    return shape | {"n_ctx": tiny.CONTEXT, "d_vocab": len(tiny.hf_tokenizer()), "act_fn": "gelu"} | settings


def native(**settings):
    torch.manual_seed(0)
    return tiny.scrambled(NativeModel(TransformerBridgeConfig(**native_config(**settings))))


def tiny_of(name, **settings):
    """With windows that are shorter than the prompts, where the family has any."""
    return partial(tiny.hf_model, name, **edge_helpers.FAMILIES.get(name, {}), **settings)


GPT = {"layers": "transformer.h", "embed": "transformer.wte", "final_norm": "transformer.ln_f"}
POST_NORMS = {"after_attention": "post_attention_layernorm", "mlp": "post_feedforward_layernorm"}
GEMMA = {**POST_NORMS, "before_mlp": "pre_feedforward_layernorm"}
OPT = Layout(
    tiny_of("opt"),
    layers="model.decoder.layers",
    embed="model.decoder.embed_tokens",
    final_norm="model.decoder.final_layer_norm",
    out="self_attn.out_proj",
    mlp="fc2",
)
NATIVE = Layout(native, layers="layers", embed="tok_embed", final_norm="ln_out", unembed="head", out="attn.o")
FAMILIES = {
    "GPT-2": Layout(
        tiny_of("gpt2"), **GPT, out="attn.c_proj", before_attention="ln_1", before_mlp="ln_2", fused="attn.c_attn"
    ),
    "GPT-NeoX": Layout(
        tiny_of("neox"),
        layers="gpt_neox.layers",
        embed="gpt_neox.embed_in",
        final_norm="gpt_neox.final_layer_norm",
        unembed="lm_head",
        out="attention.dense",
        fused="attention.query_key_value",
    ),
    "Llama": Layout(tiny_of("llama")),
    "Mistral": Layout(tiny_of("mistral")),
    "Qwen2": Layout(tiny_of("qwen2")),
    "Qwen3": Layout(tiny_of("qwen3")),
    "Gemma 2": Layout(tiny_of("gemma2"), **GEMMA),
    "Gemma 3": Layout(tiny_of("gemma3"), **GEMMA),
    "GPT-J": Layout(tiny_of("gptj"), **GPT, out="attn.out_proj"),
    "GPT-Neo": Layout(tiny_of("neo"), **GPT, out="attn.attention.out_proj"),
    "OPT": OPT,
    "OPT-350m": replace(OPT, build=tiny_of("opt", word_embed_proj_dim=16, do_layer_norm_before=False), final_norm=None),
    "OLMo 2": Layout(tiny_of("olmo2"), **POST_NORMS),
    "Phi-3": Layout(tiny_of("phi3", sliding_window=3)),
    "BLOOM": Layout(
        tiny_of("bloom"),
        **GPT | {"embed": "transformer.word_embeddings"},
        out="self_attention.dense",
        mlp="mlp.dense_4h_to_h",
    ),
    "TransformerLens": NATIVE,
    "TransformerLens, attention only": replace(NATIVE, build=partial(native, attn_only=True), mlp=None),
}
