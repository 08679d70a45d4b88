"""An SAE's features in a text: which are active, what each is estimated to do, and what ablating it does.

To ablate a feature is to subtract from the model's own activation what SAELens's decoder gives for that feature.
So the reconstruction error stays, and with nothing ablated the model is unchanged.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuiteval.core import InputError, located
from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.hooks import Hook
from circuiteval.engine.scoring import logprobs_at
from circuiteval.engine.target import checked
from circuiteval.models.model import float32_linear, norm_parts
from circuiteval.models.sae import NORM_AFTER, Sae
from circuiteval.prompts import Tokens

HUGE = 10  # times a text's median norm. Such a token is an attention sink, which SAEs aren't meant to rebuild
TextActivations = Float[Tensor, "position width"]
BatchActivations = Float[Tensor, "text position width"]
Flags = Bool[Tensor, " position"]


class TargetText(NamedTuple):
    """A text, and the positions of the tokens whose summed log-probability is to be explained."""

    tokens: Tokens
    targets: tuple[int, ...]


@dataclass(frozen=True)
class Reading:
    """The features of one text. The last four fields list each active one at each ranked token, best estimate first."""

    text: TargetText
    logprob: float
    stream: Float[np.ndarray, "position width"]
    ranked: Bool[np.ndarray, " position"]  # neither BOS, a target nor huge
    huge: Bool[np.ndarray, " position"]  # left out for that reason alone
    position: Int[np.ndarray, " active"]
    feature: Int[np.ndarray, " active"]
    activation: Float[np.ndarray, " active"]
    estimate: Float[np.ndarray, " active"]


class Reconstruction(NamedTuple):
    """How well the SAE rebuilds a text's activations, as sums over its tokens."""

    tokens: int
    active: int
    error: float  # the squared distance from the reconstruction
    spread: float  # the squared distance from the corpus's mean


@dataclass(frozen=True)
class Survey:
    mean: Float[np.ndarray, " width"]
    peak: Float[np.ndarray, "text feature"]  # the highest activation
    peak_position: Int[np.ndarray, "text feature"]


def has_layer_norm(engine: Engine) -> bool:
    """Tell whether the model's norms centre their input. TransformerLens centres only such models' streams."""
    return norm_parts(engine.model, None).centres


class FeatureReader:
    """Runs an SAE on the model, in float32. With `centred`, it reads each activation minus that vector's mean."""

    def __init__(self, engine: Engine, sae: Sae, centred: bool) -> None:
        self.engine = engine
        self.point = sae.point
        self.centred = centred
        self.device = engine.model.device
        self.sae = sae.module.to(self.device)
        with located(f"The SAE {sae.name!r}"):
            sae.require_width(self._probed_width(), engine.model.info.name)

    def read(self, text: TargetText) -> Reading:
        """Find the active features, and estimate each one's effect: activation × (direction · gradient)."""
        change = torch.zeros(1, len(text.tokens), self.sae.cfg.d_in, device=self.device, requires_grad=True)
        stream = self._streams([text.tokens])[0]
        with torch.enable_grad():
            logprob = self._logprobs(text, change)[0]
            gradient = torch.autograd.grad(logprob, change)[0][0]
            checked(gradient.abs(), "gradient")
            activations = self.sae.encode(_as_read(stream, self.centred)).detach().requires_grad_()
            # Through the decoder, which undoes any normalisation and so gives each direction its true length.
            slopes = torch.autograd.grad(self.sae.decode(activations), activations, gradient)[0]
        readable, huge = self._readable(text.tokens, stream)
        readable[list(text.targets)] = huge[list(text.targets)] = False
        position, feature = ((activations != 0) & readable[:, None]).nonzero(as_tuple=True)
        activation = activations.detach()[position, feature]
        estimate, order = (activation * slopes[position, feature]).sort(descending=True, stable=True)
        arrays = (stream, readable, huge, position[order], feature[order], activation[order], estimate)
        return Reading(text, float(logprob.detach()), *(each.cpu().numpy() for each in arrays))

    @torch.no_grad()
    def effects(self, reading: Reading, sets: Sequence[np.ndarray]) -> Float[np.ndarray, " set"]:
        """Return the log-probability that is lost when each set of the reading's active features is ablated."""
        runs = [np.zeros(0, dtype=int), *sets]
        self.engine.batcher.progress.expect(len(runs))

        def work(part: slice) -> np.ndarray:
            changes = torch.stack([-self._written(reading, chosen) for chosen in runs[part]])
            logprobs = self._logprobs(reading.text, changes).cpu().numpy()
            self.engine.batcher.progress.advance(len(logprobs))
            return logprobs

        logprobs = np.concatenate(self.engine.batcher.map([len(reading.text.tokens)] * len(runs), work)).astype(float)
        return logprobs[0] - logprobs[1:]

    @torch.no_grad()
    def error_effect(self, reading: Reading) -> float:
        """Return the log-probability that is lost when the ranked tokens get their reconstructions."""
        stream = _as_read(upload(reading.stream, self.device), self.centred)
        error = (stream - self.sae.decode(self.sae.encode(stream))) * upload(reading.ranked, self.device)[:, None]
        return reading.logprob - float(self._logprobs(reading.text, -error[None])[0])

    @torch.no_grad()
    def fit(self, reading: Reading, mean: Float[np.ndarray, " width"], centred: bool) -> Reconstruction:
        """Measure the reconstruction on the ranked tokens but the first, which is an outlier even if not BOS."""
        stream = _as_read(upload(reading.stream[1:][reading.ranked[1:]], self.device), centred)
        if not len(stream):
            return Reconstruction(0, 0, 0.0, 0.0)
        activations = self.sae.encode(stream)
        error = (stream - self.sae.decode(activations)).square().sum()
        spread = (stream - _as_read(upload(mean[None].astype(np.float32), self.device), centred)).square().sum()
        return Reconstruction(len(stream), int(activations.count_nonzero()), float(error), float(spread))

    @torch.no_grad()
    def explained_both_ways(self, texts: Sequence[Tokens]) -> tuple[float, float]:
        """Return the share of variance explained uncentred and centred, on the tokens that `fit` counts."""

        def work(part: slice) -> list[TextActivations]:
            return [stream[1:][readable[1:]] for stream, readable in self._each(texts[part])]

        def explained(centred: bool) -> float:
            streams = [_as_read(each, centred) for part in parts for each in part]
            error = sum((each - self.sae.decode(self.sae.encode(each))).square().sum() for each in streams)
            rows = torch.cat(streams)
            return float(1 - error / (rows - rows.mean(0)).square().sum())

        parts = self.engine.batcher.map(list(map(len, texts)), work)
        return explained(False), explained(True)

    @torch.no_grad()
    def survey(self, texts: Sequence[Tokens], features: Sequence[int]) -> Survey:
        """Return a corpus's mean activation, on the tokens that `fit` counts, and where each feature peaks."""
        order = sorted(range(len(texts)), key=lambda i: len(texts[i]))
        peak = np.zeros((len(texts), len(features)))
        where = np.zeros((len(texts), len(features)), dtype=int)
        self.engine.batcher.progress.expect(len(texts))

        def work(part: slice) -> tuple[np.ndarray, int]:
            counted = []
            for i, (stream, readable) in zip(order[part], self._each([texts[i] for i in order[part]]), strict=True):
                activations = self.sae.encode(_as_read(stream, self.centred))[:, list(features)] * readable[:, None]
                peak[i], where[i] = (each.cpu().numpy() for each in activations.max(dim=0))
                counted.append(stream[1:][readable[1:]])
            self.engine.batcher.progress.advance(len(counted))
            return torch.cat(counted).sum(0).cpu().numpy().astype(float), sum(map(len, counted))

        sums, counts = zip(*self.engine.batcher.map([len(texts[i]) for i in order], work), strict=True)
        return Survey(np.sum(sums, axis=0) / sum(counts), peak, where)

    @torch.no_grad()
    def promoted(self, features: Sequence[int], most: int) -> Int[np.ndarray, "feature token"] | None:
        """Return the tokens whose logits each feature raises most, or None if the stream doesn't end in W_U."""
        model = self.engine.model
        bridge = model.bridge
        block = bridge.blocks[self.point.layer]
        directions = self.sae.W_dec[list(features)]
        if not hasattr(bridge, "ln_final") or len(bridge.W_U) != bridge.cfg.d_model:
            return None
        if self.point.reads_heads:
            directions = directions @ block.attn.W_O.float().flatten(0, 1)
        if self.point.name in NORM_AFTER:
            directions = directions * norm_parts(model, getattr(block, NORM_AFTER[self.point.name], None)).gain
        final = norm_parts(model, bridge.ln_final)
        directions = torch.nn.functional.normalize(_as_read(directions, final.centres) * final.gain)
        logits = float32_linear(directions, bridge.W_U.T[: len(model.info.tokenizer.hf)])
        return logits.topk(min(most, logits.shape[1])).indices.cpu().numpy()

    def _written(self, reading: Reading, chosen: np.ndarray) -> TextActivations:
        """Return what some of the active features add to the reconstruction."""
        written = torch.zeros(reading.stream.shape, device=self.device)
        positions, rows = np.unique(reading.position[chosen], return_inverse=True)
        if not len(positions):
            return written
        stream = _as_read(upload(reading.stream[positions], self.device), self.centred)
        activations = np.zeros((len(positions), self.sae.cfg.d_sae), dtype=np.float32)
        activations[rows, reading.feature[chosen]] = reading.activation[chosen]

        def decoded(values: np.ndarray) -> Tensor:
            self.sae.process_sae_in(stream)  # an SAE that normalises keeps these tokens' scales for one decoding
            return self.sae.decode(upload(values, self.device))

        written[positions.tolist()] = decoded(activations) - decoded(np.zeros_like(activations))
        return written

    def _logprobs(self, text: TargetText, changes: BatchActivations) -> Float[Tensor, " text"]:
        """Return the targets' summed log-probability under each change to the activations."""
        before = [target - 1 for target in text.targets]
        read = logprobs_at(self.engine, [text.tokens] * len(changes), [before] * len(changes), [self._adding(changes)])
        wanted = [text.tokens[target] for target in text.targets]
        return torch.stack([each[list(range(len(wanted))), wanted].sum() for each in read])

    def _adding(self, changes: BatchActivations) -> Hook:
        return self.point.changed_at, lambda value, hook: (value.float() + changes.reshape(value.shape)).to(value.dtype)

    @torch.no_grad()
    def _streams(self, texts: Sequence[Tokens], hooks: Sequence[Hook] = ()) -> BatchActivations:
        changeable = self.point.changed_at in self.engine.model.bridge.hook_dict
        seen = self.engine.hooks.activations_at(self.point.read_at, texts, hooks) if changeable else None
        if seen is None:
            raise InputError(f"It reads {self.point.read_at}, which this model doesn't have. Choose another SAE.")
        checked(seen.abs(), "activation")
        return seen.float()

    def _probed_width(self) -> int:
        """Return the width that the SAE reads. Refuse a point that a change can't reach, as behind a norm."""
        probe = self.engine.check_sequences[:1]
        stream = self._streams(probe)
        if not (self._streams(probe, [self._adding(stream)]) - 2 * stream).norm() <= 0.05 * stream.norm():
            raise InputError(
                f"It reads {self.point.read_at}, which can't be changed in this model. Choose another SAE."
            )
        return stream.shape[-1]

    def _each(self, texts: Sequence[Tokens]) -> Iterator[tuple[TextActivations, Flags]]:
        """Run the texts as one batch, and yield each one's unpadded activations and the tokens whose features count."""
        for text, padded in zip(texts, self._streams(texts), strict=True):
            yield padded[: len(text)], self._readable(text, padded[: len(text)])[0]

    def _readable(self, tokens: Tokens, stream: TextActivations) -> tuple[Flags, Flags]:
        """Mark the tokens whose features count, and those that are left out for their huge norm."""
        norms = stream.norm(dim=1)
        readable = norms <= HUGE * norms[1:].median()  # a text of one token has no median, and so none counts
        huge = ~readable
        if tokens[0] == self.engine.model.info.tokenizer.hf.bos_token_id:
            readable[0] = huge[0] = False
        return readable, huge


def _as_read(stream: Float[Tensor, "row width"], centred: bool) -> Float[Tensor, "row width"]:
    return stream - stream.mean(dim=-1, keepdim=True) if centred else stream
