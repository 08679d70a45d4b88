"""Greedy continuations, in batches, with a KV cache from which finished rows are dropped."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.network import Network
from circuiteval.engine.target import checked, log_softmax
from circuiteval.models.model import Model, float32_logits
from circuiteval.prompts import Tokens

Texts = Int[np.ndarray, "row position"]  # all that has been written so far, padded on the left
Padding = Int[np.ndarray, " row"]  # how many of each row's tokens are padding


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
    """Steps through the engine's blocks, with a cache for so many rows and positions."""

    def __init__(self, network: Network, rows: int, positions: int) -> None:
        self.network = network
        self.done = 0
        shape = (len(network.blocks), 2, rows, network.n_kv_heads, positions, network.d_head)
        self.cache = torch.empty(shape, dtype=network.dtype, device=network.device)

    def logits(self, texts: Texts, padding: Padding) -> Float[Tensor, "row vocabulary"]:
        network = self.network
        start = self.done
        rows, self.done = texts.shape
        new = self.done - start
        keys = np.arange(self.done)
        queries = keys[start:, None]
        positions = np.maximum(keys[start:] - padding[:, None], 0).ravel()
        # Padding counts as lying ahead. It sees itself, since a query with no key would give NaN.
        seen = (keys >= padding[:, None, None, None]) | (keys == queries)
        visible = network.visible(np.where(seen, queries - keys, -1))
        stream = network.embed(texts[:, start:].ravel(), positions)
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
        kept = self.network.upload(rows)
        for cache in self.cache:
            cache[:, : len(rows), :, : self.done] = cache[:, kept, :, : self.done]


class ModelDecoder:
    """Steps through the model's own forward pass and cache."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.hf = model.bridge.original_model
        self.device = model.device
        self.done = 0
        self.accepted = inspect.signature(self.hf.forward).parameters
        self.cache: Any = None

    def logits(self, texts: Texts, padding: Padding) -> Float[Tensor, "row vocabulary"]:
        mask = upload(np.arange(texts.shape[1]) >= padding[:, None], self.device).long()
        optional = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)[:, self.done :], "logits_to_keep": 1}
        extra = {name: value for name, value in optional.items() if name in self.accepted}
        tokens = upload(texts[:, self.done :], self.device)
        with float32_logits(self.model.bridge, self.model.dtype):
            output = self.hf(input_ids=tokens, attention_mask=mask, past_key_values=self.cache, use_cache=True, **extra)
        self.cache = output.past_key_values
        self.done = texts.shape[1]
        return output.logits[:, -1]

    def keep(self, rows: np.ndarray) -> None:
        self.cache.reorder_cache(upload(rows, self.device))


@dataclass
class CachelessDecoder:
    """For a model that returns no cache: each step reads the whole text again."""

    engine: Engine

    def logits(self, texts: Texts, padding: Padding) -> Float[Tensor, "row vocabulary"]:
        unpadded = [tuple(text[n:]) for text, n in zip(texts.tolist(), padding, strict=True)]
        return self.engine.hooks.next_token_logits(unpadded)

    def keep(self, rows: np.ndarray) -> None:
        """Do nothing, as there is no cache to drop rows from."""


def _decoder(engine: Engine, rows: int, positions: int) -> FastDecoder | ModelDecoder | CachelessDecoder:
    if engine.computes_blocks and engine.passes_check("generation", partial(_fast_fault, engine)):
        return FastDecoder(engine.network, rows, positions)
    bridge = engine.model.bridge
    # The model's own forward pass would skip a caller's hook on the bridge around it.
    if bridge._forward_hooks or bridge._forward_pre_hooks:
        return CachelessDecoder(engine)
    output = bridge.original_model(upload(np.zeros((1, 1), dtype=int), engine.model.device), use_cache=True)
    has_cache = getattr(output, "past_key_values", None) is not None
    return ModelDecoder(engine.model) if has_cache else CachelessDecoder(engine)


def _fast_fault(engine: Engine) -> str | None:
    """Hold `FastDecoder` against the model, on a step that reads its cache."""
    texts, padding = _left_padded(engine.check_sequences)
    decoder = FastDecoder(engine.network, *texts.shape)
    decoder.logits(texts[:, :-1], padding)
    fast = log_softmax(decoder.logits(texts, padding))
    return engine.logprob_fault(fast, log_softmax(engine.hooks.next_token_logits(engine.check_sequences)))


def _left_padded(prompts: Sequence[Tokens]) -> tuple[Texts, Padding]:
    padding = max(map(len, prompts)) - np.array([len(tokens) for tokens in prompts])
    return np.array([tokens[:1] * n + tokens for tokens, n in zip(prompts, padding.tolist(), strict=True)]), padding


def _batch(engine: Engine, prompts: Sequence[Tokens], limit: int) -> list[Continuation]:
    stops = stop_tokens(engine.model)
    texts, padding = _left_padded(prompts)
    decoder = _decoder(engine, len(texts), texts.shape[1] + limit)
    written: list[list[tuple[int, float]]] = [[] for _ in prompts]
    rows = list(range(len(prompts)))
    for step in range(limit):
        logprobs, top = checked(log_softmax(decoder.logits(texts, padding[rows]))).max(-1)
        for row, token, logprob in zip(rows, top.tolist(), logprobs.tolist(), strict=True):
            written[row].append((token, logprob))
        going = [i for i, row in enumerate(rows) if written[row][-1][0] not in stops]
        engine.batcher.progress.advance(len(going) + (len(rows) - len(going)) * (limit - step))
        if not going:
            break
        if len(going) < len(rows):
            decoder.keep(np.array(going))
            rows = [rows[i] for i in going]
        texts = np.column_stack([texts[going], [written[row][-1][0] for row in rows]])
    return [Continuation(tuple(t for t, _ in row), tuple(p for _, p in row), row[-1][0] in stops) for row in written]
