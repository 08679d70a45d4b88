"""Causal tracing: noise on a subject's embeddings, and one site restored to its clean value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.core import InputError
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.hooks import Hook
from circuiteval.engine.load_check import CHECK_TEXTS
from circuiteval.engine.scoring import Completion, Score, logprobs_at, score_with
from circuiteval.engine.tracing.restores import HOOK_NAMES, MLP, Noised, Restore, layers_of
from circuiteval.engine.tracing.trace_fast import FastTracer
from circuiteval.models.hook_names import EMBEDDING, in_block
from circuiteval.prompts import Tokens

EMBEDDED_AT_ONCE = 8192


@dataclass(frozen=True)
class Trace:
    """Probabilities of the whole answer."""

    clean: float
    noised: Float[np.ndarray, " draw"]
    restored: dict[str, Float[np.ndarray, "draw token layer"]]  # by kind; no MLP where the model has none


@torch.no_grad()
def embedding_sd(engine: Engine) -> float:
    """Of what the embedding module puts out, since some models scale their weights there."""
    tokenizer, embed = engine.model.info.tokenizer, engine.model.bridge.embed
    tokens = torch.arange(min(len(tokenizer.hf), tokenizer.vocab_size), device=engine.model.device)
    moments = np.zeros(2)
    for part in tokens.split(EMBEDDED_AT_ONCE):
        values = embed(part[None]).float()
        moments += np.array([float(values.mean()), float(values.square().mean())]) * len(part) / len(tokens)
    return float(np.sqrt(moments[1] - moments[0] ** 2))


def with_noise(
    engine: Engine, completion: Completion, subject: Sequence[int], sd: float, draws: int, seed: int
) -> Noised:
    """Drawn by NumPy, token by token, so that a subject gets the same noise in any prompt and on any device."""
    width = engine.model.bridge.embed.original_component.weight.shape[1]
    drawn = generator(seed, Stream.TRACE_NOISE).standard_normal((len(subject), draws, width), dtype=np.float32)
    noise = np.zeros((draws, len(completion.fed), width), dtype=np.float32)
    noise[:, list(subject)] = sd * drawn.swapaxes(0, 1)
    return Noised(completion, upload(noise, engine.model.device).to(engine.model.dtype))


@torch.no_grad()
def noised_probability(engine: Engine, noised: Noised) -> Float[np.ndarray, " draw"]:
    """With nothing restored."""
    return _probabilities(engine, noised, 1, [])[0].cpu().numpy().astype(float)


@torch.no_grad()
def trace(
    engine: Engine,
    noised: Noised,
    first: int,
    window: int,
    kinds: Sequence[str] = (*HOOK_NAMES,),
    stop: int | None = None,
) -> Trace:
    """Restores each token from `first` up to `stop`. Those before the noise are clean, so they need no run."""
    kinds = [kind for kind in kinds if not (kind == MLP and engine.model.info.no_mlps)]
    n_layers, n_tokens = engine.model.info.n_layers, len(noised.completion.prompt)
    fast = engine.computes_blocks and engine.passes_check("causal traces", partial(_fast_fault, engine))
    tracer = FastTracer(engine.network, noised) if fast else HooksTracer(engine, noised, kinds)
    base = tracer.noised_probability.cpu().numpy().astype(float)
    restored = {kind: np.tile(base[:, None, None], (1, n_tokens, n_layers)) for kind in kinds}
    tokens = range(n_tokens)[first:stop]
    engine.batcher.progress.expect(len(tokens) * n_layers * len(kinds))

    def work(sites: list[Restore], part: slice) -> np.ndarray:
        done = tracer.restore(sites[part]).cpu().numpy()
        engine.batcher.progress.advance(len(done))
        return done

    for token in tokens:
        cells = [(kind, layer) for layer in range(n_layers) for kind in kinds]
        sites = [Restore(kind, token, layers_of(kind, layer, window, n_layers)) for kind, layer in cells]
        rows = noised.draws * (len(noised.completion.fed) - (token if fast else 0))
        parts = engine.batcher.map([rows] * len(sites), partial(work, sites))
        for (kind, layer), values in zip(cells, np.concatenate(parts), strict=True):
            restored[kind][:, token, layer] = values
    return Trace(tracer.clean_probability, base, restored)


@torch.no_grad()
def with_mlp_outputs(
    engine: Engine, completion: Completion, into: Sequence[int], source: Tokens, token: int, layers: range
) -> Score:
    """The score when these layers' MLPs write, at the tokens `into`, what they write at `token` of `source`."""
    names = [in_block(layer, HOOK_NAMES[MLP]) for layer in layers]
    kept: dict[str, Tensor] = {}

    def keep(name: str, value: Tensor, hook: Any) -> None:
        kept[name] = value.reshape(len(source), -1)[token].clone()

    def patch(name: str, value: Tensor, hook: Any) -> Tensor:
        rows = value.reshape(-1, len(kept[name])).clone()
        rows[list(into)] = kept[name]
        return rows.view(value.shape)

    engine.hooks.next_token_logits([source], [(name, partial(keep, name)) for name in names])
    if missing := [name for name in names if name not in kept]:
        raise InputError(f"This model has no {missing[0]}, so it can't be traced. Choose another model.")
    return score_with(engine, completion, [(name, partial(patch, name)) for name in names])


class HooksTracer:
    """Whole forward passes, which define the right answer."""

    def __init__(self, engine: Engine, noised: Noised, kinds: Sequence[str] = (*HOOK_NAMES,)) -> None:
        self.engine, self.noised = engine, noised
        self.clean: dict[str, Tensor] = {}
        names = [in_block(i, HOOK_NAMES[kind]) for i in range(engine.model.info.n_layers) for kind in kinds]

        def keep(name: str, value: Tensor, hook: Any) -> None:
            self.clean[name] = value.reshape(len(noised.completion.fed), -1).clone()

        known = [name for name in names if name in engine.model.bridge.hook_dict]
        silent = Noised(noised.completion, torch.zeros_like(noised.noise[:1]))
        self.clean_probability = float(_probabilities(engine, silent, 1, [(n, partial(keep, n)) for n in known]))
        if missing := [name for name in names if name not in self.clean]:
            raise InputError(f"This model has no {missing[0]}, so it can't be traced. Choose another model.")
        self.noised_probability = _probabilities(engine, noised, 1, [])[0]

    def restore(self, sites: Sequence[Restore]) -> Float[Tensor, "site draw"]:
        masks: dict[str, np.ndarray] = {}
        shape = (len(sites), 1, len(self.noised.completion.fed), 1)
        for i, site in enumerate(sites):
            for layer in site.layers:
                mask = masks.setdefault(in_block(layer, HOOK_NAMES[site.kind]), np.zeros(shape, dtype=bool))
                mask[i, :, list(self.noised.positions(site.token))] = True

        def patch(name: str, value: Tensor, hook: Any) -> Tensor:
            spread = value.reshape(len(sites), self.noised.draws, *self.clean[name].shape)
            return torch.where(upload(masks[name], value.device), self.clean[name], spread).reshape(value.shape)

        return _probabilities(self.engine, self.noised, len(sites), [(name, partial(patch, name)) for name in masks])


def _fast_fault(engine: Engine) -> str | None:
    """Hold `FastTracer` against `HooksTracer`, with one restore of each kind."""
    *prompt, answer = engine.model.info.tokenizer.encode(CHECK_TEXTS[0])
    noised = with_noise(engine, Completion(tuple(prompt), (answer,)), [1], embedding_sd(engine), draws=1, seed=0)
    middle = engine.model.info.n_layers // 2
    restores = [Restore(kind, 1, range(middle, middle + 1)) for kind in HOOK_NAMES]
    tracers = (FastTracer(engine.network, noised), HooksTracer(engine, noised))
    smallest = torch.finfo(torch.float32).tiny
    return engine.logprob_fault(*(each.restore(restores).clamp(min=smallest).log() for each in tracers))


def _probabilities(engine: Engine, noised: Noised, copies: int, hooks: Sequence[Hook]) -> Float[Tensor, "copy draw"]:
    completion, rows = noised.completion, copies * noised.draws
    added = []

    def add_noise(embedded: Tensor, hook: Any) -> Tensor:
        added.append(True)
        return embedded + noised.noise.repeat(copies, 1, 1)

    hooks = [(EMBEDDING, add_noise), *hooks]
    read = logprobs_at(engine, [completion.fed] * rows, [completion.read] * rows, hooks)
    if len(added) != 1:
        raise InputError("This model's embeddings can't be noised, so it can't be traced. Choose another model.")
    steps, answer = list(range(len(completion.answer))), list(completion.answer)
    return torch.stack([each[steps, answer] for each in read]).sum(1).exp().view(copies, -1)
