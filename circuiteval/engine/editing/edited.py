"""A model under changes to its weights, beside the same model without them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.engine import Engine
from circuiteval.engine.scoring import logprobs_at
from circuiteval.models.edits import Change, Edit
from circuiteval.models.model import applied, weights_digest
from circuiteval.prompts import Tokens

FEWER_TEXTS = 4  # each position of a batch holds two whole distributions


def divergence(p: Float[Tensor, "*rows vocabulary"], q: Float[Tensor, "*rows vocabulary"]) -> Float[Tensor, "*rows"]:
    """Return KL(p ‖ q), from log-probabilities."""
    return torch.where(p > -torch.inf, p.exp() * (p - q), 0).sum(-1)


def edit_of(engine: Engine, changes: Sequence[Change]) -> Edit:
    """Return the edit from the checkpoint to the changed model, including any edit that the model has already."""
    info = engine.model.info
    if earlier := info.edit:
        return Edit(earlier.model, earlier.revision, earlier.weights, (*earlier.changes, *changes))
    return Edit(info.name, info.revision, weights_digest(engine.model), tuple(changes))


@contextmanager
def engine_with(engine: Engine, changes: Sequence[Change]) -> Iterator[Engine]:
    """Yield a new engine on the changed weights. `engine` must not be used inside the block."""
    with applied(engine.model, changes):
        changed = Engine(engine.model, "hooks", engine.batcher.size, cache_mb=0)
        changed.batcher.progress = engine.batcher.progress
        yield changed


@torch.no_grad()
def kl_by_text(engine: Engine, changes: Sequence[Change], texts: Sequence[Tokens]) -> Float[np.ndarray, " text"]:
    """Return KL(unchanged ‖ changed) of the next token, averaged over each text's positions."""

    def work(part: slice) -> list[float]:
        positions = [range(len(text)) for text in texts[part]]
        before = logprobs_at(engine, texts[part], positions)
        with engine_with(engine, changes) as changed:
            after = logprobs_at(changed, texts[part], positions)
        engine.batcher.progress.advance(len(positions))
        return [float(divergence(p, q).mean()) for p, q in zip(before, after, strict=True)]

    engine.batcher.progress.expect(len(texts))
    return np.concatenate(engine.batcher.map(list(map(len, texts)), work, FEWER_TEXTS)).clip(min=0)
