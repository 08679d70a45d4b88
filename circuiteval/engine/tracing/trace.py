"""Causal tracing: noise on a subject's embeddings, and one activation restored to its clean value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.scoring import Completion, Score, score_with
from circuiteval.engine.tracing import tracers
from circuiteval.engine.tracing.tracers import HOOK_NAMES, MLP, FastTracer, HooksTracer, Noised, Restore, layers_of
from circuiteval.models.hook_names import in_block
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
    """Return the SD of the embedding module's outputs, and not of its weights, which some models scale."""
    tokenizer = engine.model.info.tokenizer
    embed = engine.model.bridge.embed
    tokens = torch.arange(min(len(tokenizer.hf), tokenizer.vocab_size), device=engine.model.device)
    moments = np.zeros(2)
    for part in tokens.split(EMBEDDED_AT_ONCE):
        values = embed(part[None]).float()
        moments += np.array([float(values.mean()), float(values.square().mean())]) * len(part) / len(tokens)
    return float(np.sqrt(moments[1] - moments[0] ** 2))


def with_noise(
    engine: Engine, completion: Completion, subject: Sequence[int], sd: float, draws: int, seed: int
) -> Noised:
    """Add noise to the subject. NumPy draws it token by token, so it is the same in any prompt and on any device."""
    width = engine.model.bridge.embed.original_component.weight.shape[1]
    drawn = generator(seed, Stream.TRACE_NOISE).standard_normal((len(subject), draws, width), dtype=np.float32)
    noise = np.zeros((draws, len(completion.fed), width), dtype=np.float32)
    noise[:, list(subject)] = sd * drawn.swapaxes(0, 1)
    return Noised(completion, upload(noise, engine.model.device).to(engine.model.dtype))


@torch.no_grad()
def noised_probability(engine: Engine, noised: Noised) -> Float[np.ndarray, " draw"]:
    """Return the answer's probability under each draw of noise, with nothing restored."""
    return tracers.answer_probabilities(engine, noised, 1, [])[0].cpu().numpy().astype(float)


@torch.no_grad()
def trace(
    engine: Engine,
    noised: Noised,
    first: int,
    window: int,
    kinds: Sequence[str] = (*HOOK_NAMES,),
    stop: int | None = None,
) -> Trace:
    """Restore each token from `first` up to `stop`. Those before the noise are clean, so they need no run."""
    kinds = [kind for kind in kinds if not (kind == MLP and engine.model.info.no_mlps)]
    n_layers = engine.model.info.n_layers
    n_tokens = len(noised.completion.prompt)
    fast = engine.computes_blocks and engine.passes_check("causal traces", partial(_fast_fault, engine))
    tracer = FastTracer(engine.network, noised) if fast else HooksTracer(engine, noised, kinds)
    base = tracer.noised_probability.cpu().numpy().astype(float)
    restored = {kind: np.tile(base[:, None, None], (1, n_tokens, n_layers)) for kind in kinds}
    tokens = range(n_tokens)[first:stop]
    engine.batcher.progress.expect(len(tokens) * n_layers * len(kinds))

    def work(restores: list[Restore], part: slice) -> np.ndarray:
        done = tracer.restore(restores[part]).cpu().numpy()
        engine.batcher.progress.advance(len(done))
        return done

    for token in tokens:
        cells = [(kind, layer) for layer in range(n_layers) for kind in kinds]
        restores = [Restore(kind, token, layers_of(kind, layer, window, n_layers)) for kind, layer in cells]
        rows = noised.draws * (len(noised.completion.fed) - (token if fast else 0))
        parts = engine.batcher.map([rows] * len(restores), partial(work, restores))
        for (kind, layer), values in zip(cells, np.concatenate(parts), strict=True):
            restored[kind][:, token, layer] = values
    return Trace(tracer.clean_probability, base, restored)


@torch.no_grad()
def with_mlp_outputs(
    engine: Engine, completion: Completion, into: Sequence[int], source: Tokens, token: int, layers: range
) -> Score:
    """Score a completion when these layers' MLPs write, at the tokens `into`, their output at `token` of `source`."""
    names = [in_block(layer, HOOK_NAMES[MLP]) for layer in layers]
    hooks, kept = engine.hooks.recorders(names, lambda value: value.reshape(len(source), -1)[token].clone())

    def patch(name: str, value: Tensor, hook: Any) -> Tensor:
        rows = value.reshape(-1, len(kept[name])).clone()
        rows[list(into)] = kept[name]
        return rows.view(value.shape)

    engine.hooks.next_token_logits([source], hooks)
    tracers.require_points(names, kept)
    return score_with(engine, completion, [(name, partial(patch, name)) for name in names])


def _fast_fault(engine: Engine) -> str | None:
    """Hold `FastTracer` against `HooksTracer`, with one restore of each kind."""
    *prompt, answer = engine.check_sequences[0]
    noised = with_noise(engine, Completion(tuple(prompt), (answer,)), [1], embedding_sd(engine), draws=1, seed=0)
    middle = engine.model.info.n_layers // 2
    restores = [Restore(kind, 1, range(middle, middle + 1)) for kind in HOOK_NAMES]
    both = (FastTracer(engine.network, noised), HooksTracer(engine, noised))
    smallest = torch.finfo(torch.float32).tiny
    return engine.logprob_fault(*(each.restore(restores).clamp(min=smallest).log() for each in both))
