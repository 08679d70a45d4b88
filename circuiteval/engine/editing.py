"""Running the model under an edit of its weights, and computing a rank-one edit.

That edit changes one MLP's output matrix W (ROME; Meng et al. 2022):

1. The key k is W's mean input at the subject's last token, over some versions of the prompt.
2. δ is what, added to W's output at that token, makes the model give the wanted answer.
3. W += δ uᵀ / (k · u), with u = (C + λI)⁻¹ k, where C is the second moment of W's input on other text. So k gets δ
   more, and other inputs are disturbed as little as can be.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.core import InputError
from circuiteval.engine.engine import Engine
from circuiteval.engine.scoring import Completion, logprobs_at
from circuiteval.models.edits import Change, Edit
from circuiteval.models.hook_names import MLP_MATRIX_IN, MLP_MATRIX_OUT, in_block
from circuiteval.models.model import applied, output_matrix, weights_digest
from circuiteval.prompts import Tokens

FEWER_TEXTS = 4  # each position of a batch holds two whole distributions
KL_WEIGHT = 0.0625
SIZE_WEIGHT = 0.5
ENOUGH = 0.05  # the NLL at which the search stops
LARGEST = 4  # ‖δ‖, in units of the unedited output's norm
RATE = 0.3  # a step of Adam is about this long, in the same units
RIDGE = 0.1  # λ, as a share of C's mean diagonal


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


class Version(NamedTuple):
    completion: Completion
    subject: int  # the position of the subject's last token


@dataclass(frozen=True)
class RankOne:
    delta: Float[np.ndarray, " d_model"]
    direction: Float[np.ndarray, " d_mlp"]  # u / (k · u)
    nll: list[float]  # of the answer's tokens: at first, and after each step
    size: float  # ‖δ‖ over the unedited output's norm


def rank_one(
    engine: Engine, layer: int, versions: Sequence[Version], neutral: Tokens, corpus: Sequence[Tokens], steps: int
) -> RankOne:
    """Compute the edit. The first version is the prompt as given, and `neutral` ends with the subject."""
    output_matrix(engine.model, layer, None)  # refuses an MLP that can't be edited
    prompts = [each.completion.prompt for each in versions]
    at = [each.subject for each in versions]
    key = _read(engine, in_block(layer, MLP_MATRIX_IN), prompts)[range(len(at)), at].double().mean(0)
    scale = float(_read(engine, in_block(layer, MLP_MATRIX_OUT), prompts[:1])[0, at[0]].float().norm())
    if not (scale > 0 and key.any()):
        raise InputError(f"The MLP of layer {layer} is silent at the subject, so it has no key. Choose another layer.")
    delta, nll = _find_delta(engine, layer, versions, neutral, scale, steps)
    moment = second_moment(engine, layer, corpus)
    moment.diagonal().add_(RIDGE * moment.diagonal().mean())
    u = torch.linalg.solve(moment, key)
    return RankOne(delta.numpy(), (u / (key @ u)).float().numpy(), nll, float(delta.norm()) / scale)


def second_moment(engine: Engine, layer: int, texts: Sequence[Tokens]) -> Float[Tensor, "d_mlp d_mlp"]:
    """Return C, without each text's first token, whose activations dwarf all others in many models."""
    texts = sorted(texts, key=len)
    total: Tensor | float = 0.0

    def work(part: slice) -> None:
        nonlocal total
        inputs = _read(engine, in_block(layer, MLP_MATRIX_IN), texts[part])
        rows = torch.cat([row[1 : len(text)] for row, text in zip(inputs, texts[part], strict=True)]).double()
        total = total + rows.T @ rows
        engine.batcher.progress.advance(len(inputs))

    engine.batcher.progress.expect(len(texts))
    engine.batcher.map(list(map(len, texts)), work)
    return torch.as_tensor(total) / sum(len(text) - 1 for text in texts)


@torch.no_grad()
def _read(engine: Engine, point: str, sequences: Sequence[Tokens]) -> Float[Tensor, "text position feature"]:
    """Return a hook point's values on the CPU, since not every device has float64."""
    if (values := engine.hooks.activations_at(point, sequences)) is None:
        raise InputError(f"TransformerLens doesn't give {point} of this model, so ROME can't edit it.")
    return values.cpu()


def _find_delta(
    engine: Engine, layer: int, versions: Sequence[Version], neutral: Tokens, scale: float, steps: int
) -> tuple[Float[Tensor, " d_model"], list[float]]:
    """Return δ, and the answer's NLL at each step. `scale` is the norm of the unedited output."""
    fed = [*(each.completion.fed for each in versions), neutral]
    read = [*(each.completion.read for each in versions), [len(neutral) - 1]]
    at = [*(each.subject for each in versions), len(neutral) - 1]
    with torch.no_grad():
        (original,) = logprobs_at(engine, fed[-1:], read[-1:])
    delta = torch.zeros(engine.model.bridge.cfg.d_model, device=engine.model.device, requires_grad=True)
    optimizer = torch.optim.Adam([delta], lr=RATE * scale / len(delta) ** 0.5)

    def add_delta(output: Tensor, hook: Any) -> Tensor:
        changed = output.detach().clone()
        changed[range(len(at)), at] += delta.to(output.dtype)
        return changed

    history: list[float] = []
    engine.batcher.progress.expect(steps)
    while True:
        with torch.enable_grad():
            *answers, edited = logprobs_at(engine, fed, read, [(in_block(layer, MLP_MATRIX_OUT), add_delta)])
            each_nll = [
                -logprobs[range(len(logprobs)), each.completion.answer].mean()
                for each, logprobs in zip(versions, answers, strict=True)
            ]
            nll = torch.stack(each_nll).mean()
            kl = divergence(edited, original).sum()
            loss = nll + KL_WEIGHT * kl + SIZE_WEIGHT * delta.norm() / scale**2
        history.append(float(nll.detach()))
        if history[-1] < ENOUGH or len(history) > steps:
            engine.batcher.progress.advance(steps + 1 - len(history))
            return delta.detach().cpu(), history
        # Not `backward`, which would leave gradients on a caller's weights.
        (delta.grad,) = torch.autograd.grad(loss, [delta])
        optimizer.step()
        with torch.no_grad():
            delta *= (LARGEST * scale / delta.norm()).clamp(max=1)
        engine.batcher.progress.advance(1)
