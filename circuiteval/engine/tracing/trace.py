"""Causal tracing: noise on a subject's embeddings, and one activation restored to its clean value."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from circuiteval.core import InputError
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.affine import Affine
from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.hooks import Hook
from circuiteval.engine.network import Network
from circuiteval.engine.scoring import Completion, Score, logprobs_at, score_with
from circuiteval.engine.target import UNEMBEDDED_AT_ONCE, checked
from circuiteval.models.hook_names import ATTN_OUT, EMBEDDING, MLP_OUT, RESID_POST, in_block
from circuiteval.prompts import Tokens

EMBEDDED_AT_ONCE = 8192
RESIDUAL = "residual"
MLP = "mlp"
ATTENTION = "attention"
HOOK_NAMES = {RESIDUAL: RESID_POST, MLP: MLP_OUT, ATTENTION: ATTN_OUT}
KINDS = tuple(HOOK_NAMES)
KEYS = "keys"
VALUES = "values"
# Along the draws of the base run.
CLEAN = 0
NOISED = slice(1, None)

Streams = Float[Tensor, "restore draw _position d_model"]  # at the positions from some token to the end
Visit = Callable[[str, Tensor], Tensor]  # sees each part of a block, may change it in place, and returns it


class Restore(NamedTuple):
    """One token of the residual stream, or of a window of MLP or attention outputs."""

    kind: str
    token: int
    layers: range


@dataclass(frozen=True)
class Noised:
    """A completion with noise on some of its embeddings."""

    completion: Completion
    noise: Float[Tensor, "draw position d_model"]  # over `completion.fed`; 0 outside the subject

    @property
    def draws(self) -> int:
        return len(self.noise)

    def positions(self, token: int) -> range:
        """Return the positions to restore for a token. The last one includes the whole answer's."""
        return self.completion.read if token == self.completion.read.start else range(token, token + 1)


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
    return _answer_probabilities(engine, noised, 1, [])[0].cpu().numpy().astype(float)


@torch.no_grad()
def trace(
    engine: Engine, noised: Noised, first: int, window: int, kinds: Sequence[str] = KINDS, stop: int | None = None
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
    _require_points(names, kept)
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


def layers_of(kind: str, layer: int, window: int, n_layers: int) -> range:
    """Return the layers that are restored together. MLP 0 stands alone, since it can undo the embedding's noise."""
    if kind == RESIDUAL or (kind, layer) == (MLP, 0):
        return range(layer, layer + 1)
    first = layer - window // 2
    return range(max(1 if kind == MLP else 0, first), min(n_layers, first + window))


class HooksTracer:
    """Whole forward passes, which define the right answer."""

    def __init__(self, engine: Engine, noised: Noised, kinds: Sequence[str] = KINDS) -> None:
        self.engine = engine
        self.noised = noised
        names = [in_block(i, HOOK_NAMES[kind]) for i in range(engine.model.info.n_layers) for kind in kinds]
        length = len(noised.completion.fed)
        hooks, self.clean = engine.hooks.recorders(names, lambda value: value.reshape(length, -1).clone())
        silent = Noised(noised.completion, torch.zeros_like(noised.noise[:1]))
        self.clean_probability = float(_answer_probabilities(engine, silent, 1, hooks))
        _require_points(names, self.clean)
        self.noised_probability = _answer_probabilities(engine, noised, 1, [])[0]

    def restore(self, restores: Sequence[Restore]) -> Float[Tensor, "restore draw"]:
        masks: dict[str, np.ndarray] = {}
        shape = (len(restores), 1, len(self.noised.completion.fed), 1)
        for i, restore in enumerate(restores):
            for layer in restore.layers:
                mask = masks.setdefault(in_block(layer, HOOK_NAMES[restore.kind]), np.zeros(shape, dtype=bool))
                mask[i, :, list(self.noised.positions(restore.token))] = True

        def patch(name: str, value: Tensor, hook: Any) -> Tensor:
            spread = value.reshape(len(restores), self.noised.draws, *self.clean[name].shape)
            return torch.where(upload(masks[name], value.device), self.clean[name], spread).reshape(value.shape)

        hooks = [(name, partial(patch, name)) for name in masks]
        return _answer_probabilities(self.engine, self.noised, len(restores), hooks)


def _require_points(names: Sequence[str], seen: Container[str]) -> None:
    if missing := [name for name in names if name not in seen]:
        raise InputError(f"This model has no {missing[0]}, so it can't be traced. Choose another model.")


def _answer_probabilities(
    engine: Engine, noised: Noised, copies: int, hooks: Sequence[Hook]
) -> Float[Tensor, "copy draw"]:
    completion = noised.completion
    rows = copies * noised.draws
    added = []

    def add_noise(embedded: Tensor, hook: Any) -> Tensor:
        added.append(True)
        return embedded + noised.noise.repeat(copies, 1, 1)

    hooks = [(EMBEDDING, add_noise), *hooks]
    read = logprobs_at(engine, [completion.fed] * rows, [completion.read] * rows, hooks)
    if len(added) != 1:
        raise InputError("This model's embeddings can't be noised, so it can't be traced. Choose another model.")
    steps = list(range(len(completion.answer)))
    return torch.stack([each[steps, list(completion.answer)] for each in read]).sum(1).exp().view(copies, -1)


class FastTracer:
    """Starts each restore at its own layer and token, from the noised run."""

    def __init__(self, network: Network, noised: Noised) -> None:
        self.network = network
        self.noised = noised
        self.length = len(noised.completion.fed)
        positions = np.arange(self.length)
        embedded = network.embed(np.array(noised.completion.fed), positions)
        self.visible = network.visible(positions[:, None] - positions)
        self.base: dict[tuple[str, int], Tensor] = {}  # by part and layer, [draw, position, ...]
        stream = torch.cat([embedded[None], embedded + noised.noise])[None]
        self._keep(-1, RESIDUAL, stream)
        for index in range(len(network.blocks)):
            stream = self._layer(index, stream, self.length, partial(self._keep, index))
        probabilities = self._read(stream)[0]
        self.clean_probability = float(probabilities[CLEAN])
        self.noised_probability = probabilities[NOISED]

    def restore(self, restores: Sequence[Restore]) -> Float[Tensor, "restore draw"]:
        """Return the answer's probability after each restore. All must be at one token."""
        token = restores[0].token
        depth = len(self.network.blocks)
        n_read = len(self.noised.completion.answer)
        order = sorted(range(len(restores)), key=lambda i: _start(restores[i]))
        ordered = [restores[i] for i in order]
        stream = self.base[RESIDUAL, -1][None, NOISED, token:][:0]
        for index in range(_start(ordered[0]), depth + 1):
            if joining := [restore for restore in ordered if _start(restore) == index]:
                begun = self.base[RESIDUAL, index - 1][NOISED, -stream.shape[2] :].repeat(len(joining), 1, 1, 1)
                self._patch(joining, index - 1, RESIDUAL, begun)
                stream = torch.cat([stream, begun])
            if index < depth:
                # Of the last layer, only the positions that predict the answer are read.
                wanted = n_read if index == depth - 1 else self.length - token
                stream = self._layer(index, stream, wanted, partial(self._patch, ordered[: len(stream)], index))
        return self._read(stream)[self.network.upload(np.argsort(order))]

    def _keep(self, index: int, part: str, value: Tensor) -> Tensor:
        self.base[part, index] = value[0]
        return value

    def _patch(self, restores: Sequence[Restore], index: int, part: str, value: Tensor) -> Tensor:
        first = self.length - value.shape[2]
        for row, restore in enumerate(restores):
            if restore.kind == part and index in restore.layers and restore.token >= first:
                at = self.noised.positions(restore.token)
                value[row, :, at.start - first : at.stop - first] = self.base[part, index][CLEAN, at.start : at.stop]
        return value

    def _layer(self, index: int, stream: Streams, wanted: int, visit: Visit) -> Streams:
        """Return the stream after a block, at the last `wanted` positions."""
        block = self.network.blocks[index]
        x = block.norm1(stream)
        first = self.length - stream.shape[2]

        def heads(port: Affine, rows: Tensor) -> Tensor:
            positions = np.tile(np.arange(self.length - rows.shape[2], self.length), rows.shape[0] * rows.shape[1])
            rotation = None if port is block.v else self.network.rotation(positions, block.rotary_kind)
            return block.project(port, rows.flatten(0, 2), None, rotation).unflatten(0, rows.shape[:3])

        def with_past(part: str, own: Tensor) -> Tensor:
            visit(part, own)
            if not first:
                return own
            return torch.cat([self.base[part, index][NOISED, :first].expand(len(own), -1, -1, -1, -1), own], dim=2)

        keys = with_past(KEYS, heads(block.k, x))
        values = with_past(VALUES, heads(block.v, x))
        q, k, v = (part.flatten(0, 1).transpose(1, 2) for part in (heads(block.q, x[:, :, -wanted:]), keys, values))
        z = block.attend(q, k, v, self.visible[block.window][-wanted:])
        before = stream[:, :, -wanted:]
        written = block.o(z.transpose(1, 2).flatten(2)).view(before.shape)
        after = block.forward(before, written, partial(visit, ATTENTION), lambda x: visit(MLP, block.mlp(x)))
        return visit(RESIDUAL, after.stream)

    def _read(self, stream: Streams) -> Float[Tensor, "restore draw"]:
        answer = self.noised.completion.answer
        rows = stream[:, :, -len(answer) :].flatten(0, 2)
        targets = self.network.upload(np.tile(answer, len(rows) // len(answer)))
        parts = zip(rows.split(UNEMBEDDED_AT_ONCE), targets.split(UNEMBEDDED_AT_ONCE), strict=True)
        losses = [F.cross_entropy(self.network.logits(part).float(), each, reduction="none") for part, each in parts]
        return checked(-torch.cat(losses)).view(*stream.shape[:2], -1).sum(-1).exp()


def _start(restore: Restore) -> int:
    """Return the first layer that a restore makes run differently."""
    return restore.layers.start + (restore.kind == RESIDUAL)
