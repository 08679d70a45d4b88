"""The places in a model that an SAE can read, by the names that SAELens gives them."""

import re
from dataclasses import dataclass

from circuiteval.core import InputError, listed, shown
from circuiteval.models import hook_names
from circuiteval.models.hook_names import ATTN_OUT, MLP_OUT, RESID_MID, RESID_POST, RESID_PRE, Z, in_block

POINTS = (RESID_PRE, RESID_MID, RESID_POST, ATTN_OUT, MLP_OUT, Z)
BRIDGE_POINTS = (hook_names.BLOCK_IN, hook_names.BLOCK_OUT, hook_names.ATTN_MODULE_OUT, hook_names.MLP_MODULE_OUT)
# Where a model has such a norm, as Gemma does, it lies between this point and the residual stream.
NORM_AFTER = {Z: "ln1_post", hook_names.ATTN_MODULE_OUT: "ln1_post", hook_names.MLP_MODULE_OUT: "ln2_post"}
HUGGING_FACE_BLOCK = re.compile(r"(?:transformer\.h|model\.layers|gpt_neox\.layers)\.([0-9]+)")


@dataclass(frozen=True)
class SaePoint:
    layer: int
    name: str  # of the hook point in that block

    @property
    def reads_heads(self) -> bool:
        """Whether it holds the heads' outputs, and not a vector of the residual stream."""
        return self.name == Z

    @property
    def read_at(self) -> str:
        return in_block(self.layer, self.name)

    @property
    def changed_at(self) -> str:
        """The hook at which to ablate. A change at the bridge's `hook_resid_mid` would reach the MLP alone."""
        return in_block(self.layer, ATTN_OUT if self.name == RESID_MID else self.name)


def point_named(hook_name: str) -> SaePoint:
    """Parse the `hook_name` of an SAE's config, and refuse a point at which features can't be ablated."""
    if block := HUGGING_FACE_BLOCK.fullmatch(hook_name):
        return SaePoint(int(block[1]), RESID_POST)
    found = re.fullmatch(r"blocks\.([0-9]+)\.(.+)", hook_name)
    if found and found[2] in POINTS + BRIDGE_POINTS:
        return SaePoint(int(found[1]), found[2])
    raise InputError(
        f"It reads {shown(hook_name)}, where features can't be ablated. Choose an SAE of one of a block's points "
        f"{listed(POINTS)}."
    )
