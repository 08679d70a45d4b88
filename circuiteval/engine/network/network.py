"""A model's embeddings, blocks and unembedding."""

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuiteval.engine.batching import upload
from circuiteval.engine.network.affine import Affine
from circuiteval.engine.network.block import Block, Rotation, Rows, affine_of, soft_capped, unwrapped
from circuiteval.models.model import Model


def why_unsupported(model: Model) -> str | None:
    """Say why the engine can't compute this model's blocks itself, if it can't."""
    if model.info.unknown_part:
        return f"fast doesn't know {model.info.unknown_part}"
    if model.alteration:
        return f"the model has {model.alteration}, which fast wouldn't run"
    for index, block in enumerate(model.bridge.blocks):
        parts = [(block.attn, name) for name in "qkvo"] + [(block.mlp, name) for name in block.mlp.submodules]
        if not all(hasattr(unwrapped(getattr(parent, name, None)), "weight") for parent, name in parts):
            return f"a projection in layer {index} has been replaced by another kind of module"
    return None


class Network:
    def __init__(self, model: Model) -> None:
        bridge = model.bridge
        assert model.info.family is not None
        self.device = model.device
        self.dtype = model.dtype
        self.d_model = bridge.cfg.d_model
        self.d_head = bridge.cfg.d_head
        self.n_heads = model.info.n_heads
        self.n_kv_heads = bridge.cfg.n_key_value_heads or self.n_heads
        # Rows in one matrix product: enough to keep the device busy, and on a CPU few enough for its cache.
        self.at_once = 2048 if self.device.type == "cpu" else 16384

        self.token_embedding = unwrapped(bridge.embed)
        learned = model.info.family.positions == "learned"
        self.position_embedding = unwrapped(bridge.pos_embed) if learned else None
        self.rotary = None if learned else unwrapped(bridge.rotary_emb)
        self.blocks = [Block(model, index, self.at_once) for index in range(len(bridge.blocks))]
        self.norms_attention = self.blocks[0].post_norm1 is not None
        self.head_sites = tuple(block.heads_site for block in self.blocks)
        self.node_sites = tuple(site for block in self.blocks for site in (block.heads_site, block.mlp_site))
        self.final_norm = unwrapped(bridge.ln_final)
        self.unembed = affine_of(bridge.unembed)
        config = bridge.original_model.config.get_text_config()
        self.logit_cap: float | None = getattr(config, "final_logit_softcapping", None)

    def upload(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def embed(self, tokens: Int[np.ndarray, " row"], positions: Int[np.ndarray, " row"]) -> Rows:
        """Return the stream before the first block."""
        return self.add_positions(self.token_embedding(self.upload(tokens)), positions)

    def add_positions(self, embedded: Float[Tensor, "... row d_model"], positions: Int[np.ndarray, " row"]) -> Tensor:
        """Add learned position embeddings, where the model has them, to token embeddings."""
        if self.position_embedding is None:
            return embedded
        return embedded + self.position_embedding(self.upload(positions))

    def visible(self, back: Int[np.ndarray, "*pairs"]) -> dict[int | None, Bool[Tensor, "*pairs"]]:
        """Return attention's mask for each of the blocks' windows. `back` is a query's position minus its key's."""
        windows = {block.window for block in self.blocks}
        return {window: self.upload((back >= 0) & (back < (window or np.inf))) for window in windows}

    def rotation(self, positions: Int[np.ndarray, " row"], kind: str | None) -> Rotation | None:
        """Return the rotary embedding for the blocks of one `rotary_kind`."""
        if self.rotary is None:
            return None
        cos, sin = self.rotary(self.unembed.weight, self.upload(positions)[None], *([kind] if kind else []))
        return cos[0, :, None], sin[0, :, None]

    def rotations(self, positions: Int[np.ndarray, " row"]) -> list[Rotation | None]:
        """Return each block's rotary embedding. Gemma 3's local and global layers differ."""
        by_kind = {kind: self.rotation(positions, kind) for kind in {block.rotary_kind for block in self.blocks}}
        return [by_kind[block.rotary_kind] for block in self.blocks]

    def logits(self, stream: Float[Tensor, "*rows d_model"], columns: Affine | None = None) -> Float[Tensor, "*rows _"]:
        """Return the logits of the whole vocabulary, or of some `columns` of the unembedding."""
        return soft_capped((columns or self.unembed)(self.final_norm(stream)), self.logit_cap)
