"""The logit lens: each layer's residual stream, read through the model's own final norm and unembedding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuiteval.engine.engine import Engine
from circuiteval.engine.scoring import Completion, entropy, logprobs_at
from circuiteval.models.families import has_fixed_batch
from circuiteval.models.hook_names import RESID_POST, in_block


@dataclass(frozen=True)
class Lens:
    probability: Float[np.ndarray, " layer"]  # of the whole answer
    rank: Int[np.ndarray, " layer"]  # the worst of the answer's tokens, so that 1 means that all are on top
    top: Int[np.ndarray, " layer"]  # this and the entropy are about the first token after the prompt
    entropy: Float[np.ndarray, " layer"]


@torch.no_grad()
def lens(engine: Engine, completions: Sequence[Completion]) -> list[Lens]:
    n_layers = engine.model.info.n_layers
    engine.batcher.progress.expect(len(completions))
    config = getattr(engine.model.bridge.original_model, "config", None)
    stacks = [[i] for i in range(n_layers)] if has_fixed_batch(config) else [range(n_layers)]

    def work(part: slice) -> list[Lens]:
        some = completions[part]
        read = [logprobs for layers in stacks for logprobs in _read(engine, some, layers)]
        engine.batcher.progress.advance(len(some))
        return [_lens(completion, torch.stack(read[i :: len(some)])) for i, completion in enumerate(some)]

    parts = engine.batcher.map([len(completion.fed) for completion in completions], work, shrink=max(1, n_layers // 4))
    return [each for part in parts for each in part]


def _read(engine: Engine, completions: Sequence[Completion], layers: Sequence[int]) -> tuple[Tensor, ...]:
    """Return these layers' log-probabilities, by passing their streams out of the last block as one batch."""
    n_layers = engine.model.info.n_layers
    streams: list[Tensor] = []

    def gather(stream: Tensor, hook: Any) -> Tensor | None:
        streams.append(stream.clone())
        return torch.cat([streams[i] for i in layers]) if len(streams) == n_layers else None

    hooks = [(in_block(i, RESID_POST), gather) for i in range(n_layers)]
    positions = [each.read for each in completions] * len(layers)
    return logprobs_at(engine, [each.fed for each in completions], positions, hooks)


def _lens(completion: Completion, logprobs: Float[Tensor, "layer token vocabulary"]) -> Lens:
    own = logprobs[:, list(range(len(completion.answer))), list(completion.answer)]
    return Lens(
        probability=np.exp(own.sum(1).cpu().numpy().astype(float)),
        rank=(1 + (logprobs > own[..., None]).sum(-1).amax(1)).cpu().numpy(),
        top=logprobs[:, 0].argmax(-1).cpu().numpy(),
        entropy=entropy(logprobs[:, 0]).cpu().numpy().astype(float),
    )
