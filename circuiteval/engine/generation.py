"""Greedy continuations, in batches, with a KV cache from which finished rows are dropped."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.network import Network
from circuiteval.engine.target import checked, log_softmax
from circuiteval.models.model import Model
from circuiteval.prompts import Tokens


@dataclass(frozen=True)
class Continuation:
    tokens: Tokens  # with the token that ended it, if one did
    logprobs: tuple[float, ...]
    finished: bool  # False if it was cut off at the limit

    @property
    def said(self) -> Tokens:
        """The tokens without the one that ended them."""
        return self.tokens[:-1] if self.finished else self.tokens


def stop_tokens(model: Model) -> set[int]:
    """Return the tokens that end a reply. The generation config's sampling and penalties are ignored."""
    hf = model.bridge.original_model
    config = hf.config.get_text_config() if model.info.native is None else None
    sources = (getattr(hf, "generation_config", None), config, model.info.tokenizer.hf)
    named = [getattr(source, "eos_token_id", None) for source in sources]
    return {int(token) for tokens in named if tokens is not None for token in np.atleast_1d(tokens)}


@torch.no_grad()
def generate(engine: Engine, prompts: Sequence[Tokens], limit: int) -> list[Continuation]:
    """Return each prompt's greedy continuation, of at most `limit` tokens."""
    order = np.argsort([len(tokens) for tokens in prompts], kind="stable")
    ordered = [prompts[i] for i in order]
    hf = engine.model.bridge.original_model
    # A model that takes no positions may count padding among them, so its prompts go one at a time.
    shrink = 1 if "position_ids" in inspect.signature(hf.forward).parameters else engine.batcher.size
    engine.batcher.progress.expect(len(prompts) * limit)
    parts = engine.batcher.map([len(t) for t in ordered], lambda part: _batch(engine, ordered[part], limit), shrink)
    done = [each for part in parts for each in part]
    return [done[i] for i in np.argsort(order)]


class FastDecoder:
    """Steps through the engine's blocks. `mask` spans the prompts and the longest reply, and is False on padding."""

    def __init__(self, network: Network, mask: Bool[np.ndarray, "row position"]) -> None:
        self.network = network
        self.mask = mask
        self.done = 0
        shape = (len(network.blocks), 2, len(mask), network.n_kv_heads, mask.shape[1], network.d_head)
        self.cache = torch.empty(shape, dtype=network.dtype, device=network.device)

    def logits(self, fed: Int[np.ndarray, "row new"]) -> Float[Tensor, "row vocabulary"]:
        network = self.network
        rows, new = fed.shape
        start = self.done
        self.done += new
        positions = np.maximum(self.mask.cumsum(1) - 1, 0)[:, start : self.done].ravel()
        keys = np.arange(self.done)
        queries = np.arange(start, self.done)[:, None]
        # Padding counts as lying ahead. It sees itself, since a query with no key would give NaN.
        visible = network.visible(
            np.where(self.mask[:, None, None, : self.done] | (keys == queries), queries - keys, -1)
        )
        stream = network.embed(fed.ravel(), positions)
        for block, rotation, cache in zip(network.blocks, network.rotations(positions), self.cache, strict=True):
            q, k, v = (each.unflatten(0, (rows, new)).transpose(1, 2) for each in block.qkv(stream, rotation))
            cache[0, :rows, :, start : self.done] = k
            cache[1, :rows, :, start : self.done] = v
            k, v = cache[:, :rows, :, : self.done]
            # With one new token, the heads that share their keys read them once, as several queries.
            grouped = q.reshape(rows, network.n_kv_heads, -1, network.d_head) if new == 1 else q
            z = block.attend(grouped, k, v, visible[block.window])
            stream = block.forward(stream, block.o(z.reshape(q.shape).transpose(1, 2).reshape(rows * new, -1))).stream
        return network.logits(stream.unflatten(0, (rows, new))[:, -1].contiguous())

    def keep(self, rows: np.ndarray) -> None:
        self.mask = self.mask[rows]
        kept = self.network.upload(rows)
        for cache in self.cache:
            cache[:, : len(rows), :, : self.done] = cache[:, kept, :, : self.done]


class ModelDecoder:
    """Steps through the model's own forward pass and cache. `mask` is as for `FastDecoder`."""

    def __init__(self, model: Model, mask: Bool[np.ndarray, "row position"]) -> None:
        self.hf = model.bridge.original_model
        self.device = model.device
        self.mask = mask
        self.done = 0
        self.accepted = inspect.signature(self.hf.forward).parameters
        self.cache: Any = None

    def logits(self, fed: Int[np.ndarray, "row new"]) -> Float[Tensor, "row vocabulary"]:
        self.done += fed.shape[1]
        mask = upload(self.mask[:, : self.done], self.device).long()
        optional = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)[:, -fed.shape[1] :], "logits_to_keep": 1}
        extra = {name: value for name, value in optional.items() if name in self.accepted}
        tokens = upload(fed, self.device)
        output = self.hf(input_ids=tokens, attention_mask=mask, past_key_values=self.cache, use_cache=True, **extra)
        self.cache = output.past_key_values
        return output.logits[:, -1]

    def keep(self, rows: np.ndarray) -> None:
        self.mask = self.mask[rows]
        self.cache.reorder_cache(upload(rows, self.device))


class CachelessDecoder:
    """For a model that returns no cache: each step reads the whole text again. `mask` is as for `FastDecoder`."""

    def __init__(self, engine: Engine, mask: Bool[np.ndarray, "row position"]) -> None:
        self.engine = engine
        self.mask = mask
        self.fed = np.empty((len(mask), 0), dtype=int)

    def logits(self, fed: Int[np.ndarray, "row new"]) -> Float[Tensor, "row vocabulary"]:
        self.fed = np.hstack([self.fed, fed])
        texts = [tuple(row[real[: len(row)]].tolist()) for row, real in zip(self.fed, self.mask, strict=True)]
        return self.engine.hooks.next_token_logits(texts)

    def keep(self, rows: np.ndarray) -> None:
        self.mask = self.mask[rows]
        self.fed = self.fed[rows]


def _decoder(engine: Engine, mask: Bool[np.ndarray, "row position"]) -> FastDecoder | ModelDecoder | CachelessDecoder:
    if engine.computes_blocks and engine.passes_check("generation", partial(_fast_fault, engine)):
        return FastDecoder(engine.network, mask)
    bridge = engine.model.bridge
    # The model's own forward pass would skip a caller's hook on the bridge around it.
    if bridge._forward_hooks or bridge._forward_pre_hooks:
        return CachelessDecoder(engine, mask)
    output = bridge.original_model(upload(np.zeros((1, 1), dtype=int), engine.model.device), use_cache=True)
    has_cache = getattr(output, "past_key_values", None) is not None
    return ModelDecoder(engine.model, mask) if has_cache else CachelessDecoder(engine, mask)


def _fast_fault(engine: Engine) -> str | None:
    """Hold `FastDecoder` against the model, on a step that reads its cache."""
    fed, mask = _left_padded(engine.check_sequences, 0)
    decoder = FastDecoder(engine.network, mask)
    decoder.logits(fed[:, :-1])
    fast = log_softmax(decoder.logits(fed[:, -1:]))
    return engine.logprob_fault(fast, log_softmax(engine.hooks.next_token_logits(engine.check_sequences)))


def _left_padded(prompts: Sequence[Tokens], limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the prompts padded on the left, and a decoder's mask with room for `limit` more tokens."""
    width = max(map(len, prompts))
    fed = np.array([tokens[:1] * (width - len(tokens)) + tokens for tokens in prompts])
    return fed, np.arange(width + limit) >= np.array([[width - len(tokens)] for tokens in prompts])


def _batch(engine: Engine, prompts: Sequence[Tokens], limit: int) -> list[Continuation]:
    stops = stop_tokens(engine.model)
    fed, mask = _left_padded(prompts, limit)
    decoder = _decoder(engine, mask)
    written: list[list[tuple[int, float]]] = [[] for _ in prompts]
    rows = list(range(len(prompts)))
    for step in range(limit):
        logprobs, top = checked(decoder.logits(fed).float().log_softmax(-1)).max(-1)
        for row, token, logprob in zip(rows, top.tolist(), logprobs.tolist(), strict=True):
            written[row].append((token, logprob))
        going = [i for i, row in enumerate(rows) if written[row][-1][0] not in stops]
        engine.batcher.progress.advance(len(going) + (len(rows) - len(going)) * (limit - step))
        if not going:
            break
        if len(going) < len(rows):
            decoder.keep(np.array(going))
            rows = [rows[i] for i in going]
        fed = np.array([[written[row][-1][0]] for row in rows])
    return [Continuation(tuple(t for t, _ in row), tuple(p for _, p in row), row[-1][0] in stops) for row in written]
