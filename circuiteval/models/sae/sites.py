"""The places in a model that an SAE can read, by the names that SAELens gives them."""

import re
from dataclasses import dataclass

from circuiteval.core import InputError, listed, shown

RESID_MID, ATTN_OUT, Z = "hook_resid_mid", "hook_attn_out", "attn.hook_z"
POINTS = ("hook_resid_pre", RESID_MID, "hook_resid_post", ATTN_OUT, "hook_mlp_out", Z)
BRIDGE_POINTS = ("hook_in", "hook_out", "attn.hook_out", "mlp.hook_out")
# Where a model has such a norm, as Gemma does, it lies between this point and the residual stream.
NORM_AFTER = {Z: "ln1_post", "attn.hook_out": "ln1_post", "mlp.hook_out": "ln2_post"}
HUGGING_FACE_BLOCK = re.compile(r"(?:transformer\.h|model\.layers|gpt_neox\.layers)\.([0-9]+)")


@dataclass(frozen=True)
class Site:
    layer: int
    point: str

    @property
    def read_at(self) -> str:
        return f"blocks.{self.layer}.{self.point}"

    @property
    def changed_at(self) -> str:
        """The bridge's `hook_resid_mid` is the input of the MLP's norm: a change there would reach the MLP alone."""
        return f"blocks.{self.layer}.{ATTN_OUT if self.point == RESID_MID else self.point}"


def site_named(hook_name: str) -> Site:
    if block := HUGGING_FACE_BLOCK.fullmatch(hook_name):
        return Site(int(block[1]), "hook_resid_post")
    found = re.fullmatch(r"blocks\.([0-9]+)\.(.+)", hook_name)
    if found and found[2] in POINTS + BRIDGE_POINTS:
        return Site(int(found[1]), found[2])
    raise InputError(
        f"It reads {shown(hook_name)}, where features can't be ablated. Choose an SAE of one of a block's points "
        f"{listed(POINTS)}."
    )
