"""The config of TransformerLens's own small models, such as `attn-only-2l`, which transformers can't read."""

from collections.abc import Mapping
from typing import Any

from circuiteval.core import listed
from circuiteval.models.hub import cannot_load

NATIVE_WEIGHTS = "final.pth"  # how the name of their file ends
REQUIRED = ("d_model", "n_layers", "d_mlp", "d_head", "n_heads", "n_ctx", "d_vocab", "act_fn", "attn_only")


def is_native(fields: object) -> bool:
    return isinstance(fields, dict) and "model_type" not in fields and "attn_only" in fields


def native_settings(name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `TransformerBridgeConfig`, as `boot_tl_legacy` sets them. It can read only from the hub."""
    if missing := [key for key in REQUIRED if key not in fields]:
        raise cannot_load(name, f"Its config lacks {listed(missing)}.")
    if not fields.get("tokenizer_name"):
        raise cannot_load(name, "Its config names no tokenizer, so it can't read prompts.")
    return {
        **{key: fields[key] for key in (*REQUIRED, "tokenizer_name")},
        "final_rms": fields.get("final_rms", False),
        "normalization_type": fields.get("normalization", fields.get("normalization_type")),
        "positional_embedding_type": "shortformer" if fields.get("shortformer_pos") else "standard",
        "original_architecture": fields.get("architecture", "neel-solu-old" if "_old" in name else "neel"),
    }
