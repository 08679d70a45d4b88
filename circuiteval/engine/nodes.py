"""What single nodes do in the untouched model: where a head attends, and what a neuron fires on and writes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuiteval.circuits import NEURONS, Node
from circuiteval.circuits.components import Positions
from circuiteval.engine.batch import PromptBatch
from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention_runner import Indices, InterventionRunner
from circuiteval.engine.network import affine_of
from circuiteval.engine.target import checked
from circuiteval.models.hook_names import PATTERN, in_block
from circuiteval.models.model import Model, float32_linear, norm_parts
from circuiteval.prompts import Tokens

Patterns = Float[Tensor, "sequence head query key"]


@torch.no_grad()
def attention_of(
    engine: Engine,
    sequences: Sequence[Tokens],
    heads: Sequence[Node],
    reduce: Callable[[Patterns], Tensor] = lambda patterns: patterns,
) -> Float[np.ndarray, "sequence head _query _key"] | None:
    """Return some heads' attention after `reduce`, or None if the model doesn't show it. The heads are in order."""
    length = max(map(len, sequences))
    shape = (len(sequences), engine.model.info.n_heads, length, length)

    def keep(units: list[int], patterns: Tensor) -> Tensor | None:
        return reduce(patterns[:, units].float()) if patterns.shape == shape else None

    layers = dict.fromkeys(head.layer for head in heads)
    keepers = {in_block(i, PATTERN): partial(keep, [head.unit for head in heads if head.layer == i]) for i in layers}
    seen = engine.hooks.read(sequences, keepers)
    parts = [part for name in keepers if (part := seen.get(name)) is not None]
    return checked(torch.cat(parts, dim=1), "attention").cpu().numpy() if len(parts) == len(layers) else None


def attention_between(
    engine: Engine, runner: InterventionRunner, heads: Sequence[Node], positions: Positions, on: Indices
) -> Float[np.ndarray, "prompt head query key"] | None:
    """Return the attention from each position to each, leaving out the first token.

    It is summed over the tokens that are attended to, and averaged over those that attend.
    """

    def work(part: slice) -> np.ndarray | None:
        batch = runner.batch(on[part])
        cells = _cells(batch, positions)
        cells[..., 0] = False
        keys = upload(cells.astype(np.float32), batch.device)
        queries = keys / keys.sum(-1, keepdim=True).clamp(min=1)
        reduce = partial(_between, queries, keys)
        if (by_sequence := attention_of(engine, batch.sequences, heads, reduce)) is None:
            return None
        return np.stack([each.mean(axis=0) for each in np.split(by_sequence, batch.target.first_sequence[1:])])

    parts = [each for each in runner.batcher.map(runner.sizes[on].tolist(), work) if each is not None]
    return np.concatenate(parts) if sum(map(len, parts)) == len(on) else None


def _between(queries: Tensor, keys: Tensor, patterns: Patterns) -> Tensor:
    return queries[:, None] @ patterns @ keys[:, None].mT


def _cells(batch: PromptBatch, positions: Positions) -> Bool[np.ndarray, "sequence place position"]:
    return np.stack([batch.is_named((name,)) for name in positions], axis=1)


@torch.no_grad()
def neuron_values(
    runner: InterventionRunner, neurons: Sequence[Node], positions: Positions, on: Indices
) -> Float[np.ndarray, "prompt neuron"]:
    """Return each neuron's value at its own position. Where that has several tokens, it is the furthest from 0."""
    sites = {site.layer: site for site in runner.graph.sites if site.kind == NEURONS}

    def work(part: slice) -> np.ndarray:
        batch = runner.batch(on[part])
        run = runner.executor.outputs(batch.sequences, runner.graph.sites, keep=False, shared=batch.shared)
        by_row = torch.stack([run.values[sites[each.layer]][:, each.unit] for each in neurons], dim=1)
        values = by_row.float().cpu().numpy()[run.rows] * _cells(batch, positions).swapaxes(1, 2)
        by_prompt = (each.reshape(-1, len(neurons)) for each in np.split(values, batch.target.first_sequence[1:]))
        return np.stack([each[np.abs(each).argmax(axis=0), range(len(neurons))] for each in by_prompt])

    return np.concatenate(runner.in_batches(on, work))


@torch.no_grad()
def promoted_tokens(model: Model, neuron: Node, sign: float, count: int) -> list[int]:
    """Return the tokens whose logits a neuron raises most on its direct path, when its value has this sign."""
    bridge = model.bridge
    block = bridge.blocks[neuron.layer]
    written = sign * affine_of(block.mlp.out).weight[:, neuron.unit].float()
    for norm in filter(None, (getattr(block, "ln2_post", None), getattr(bridge, "ln_final", None))):
        parts = norm_parts(model, norm)
        written = (written - parts.centres * written.mean()) * parts.gain
    unembed = affine_of(bridge.unembed).weight[: len(model.info.tokenizer.hf)]  # without any rows of padding
    if unembed.shape[1] != len(written):
        return []  # Another projection lies between.
    return float32_linear(written, unembed).topk(count).indices.tolist()
