"""The names of TransformerLens's hook points. No other module spells one."""

EMBEDDING = "embed.hook_out"
FINAL_NORM_IN = "ln_final.hook_in"
FINAL_NORM_OUT = "ln_final.hook_out"
UNEMBED_IN = "unembed.hook_in"

# Inside a block; `in_block` gives the whole name.
RESID_PRE = "hook_resid_pre"
RESID_MID = "hook_resid_mid"
RESID_POST = "hook_resid_post"
SCORES = "attn.hook_attn_scores"
PATTERN = "attn.hook_pattern"
Z = "attn.hook_z"
ATTN_OUT = "hook_attn_out"  # this and MLP_OUT are what joins the stream, so they follow any norm
MLP_OUT = "hook_mlp_out"
MLP_MATRIX_IN = "mlp.out.hook_in"  # of the MLP's output matrix
MLP_MATRIX_OUT = "mlp.out.hook_out"
BLOCK_IN = "hook_in"
BLOCK_OUT = "hook_out"
ATTN_MODULE_OUT = "attn.hook_out"  # this and MLP_MODULE_OUT precede any norm
MLP_MODULE_OUT = "mlp.hook_out"


def in_block(layer: int, point: str) -> str:
    """Return the whole name of a point in one block."""
    return f"blocks.{layer}.{point}"
