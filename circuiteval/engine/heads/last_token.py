"""What every head does at the last token of a text, in the untouched model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode

from circuiteval.engine.engine import Engine
from circuiteval.engine.heads.head_logits import STREAM_POINTS, logit_forms, logit_rms
from circuiteval.engine.readout import checked
from circuiteval.models.hook_names import SCORES, Z, in_block
from circuiteval.prompts import Tokens

ByHead = Float[np.ndarray, "text layer head"]
Scores = Float[Tensor, "text head query key"]


@dataclass(frozen=True)
class HeadReadings:
    """A reading is NaN where this model doesn't give it."""

    mean_abs_z: ByHead
    logit_rms: ByHead  # of a head's direct logits, centred over the vocabulary
    mean_abs_score: ByHead  # before the softmax, over the keys that the last token sees
    off_first: ByHead  # the attention that isn't paid to the first token


@torch.no_grad()
def read_heads(engine: Engine, sequences: Sequence[Tokens]) -> HeadReadings:
    info = engine.model.info
    info.require_nodes(mlps=False)
    engine.batcher.progress.expect(len(sequences))
    lengths = np.array([len(tokens) for tokens in sequences])
    read = np.empty((4, len(sequences), info.n_layers, info.n_heads))
    # A batch has one length, since padding shifts the scores of some models, such as MPT.
    for length in np.unique(lengths).tolist():
        rows = np.flatnonzero(lengths == length)
        work = partial(_read_batch, engine, [sequences[i] for i in rows.tolist()])
        read[:, rows] = np.concatenate(engine.batcher.map([length] * len(rows), work), axis=1)
    return HeadReadings(*read)


def _read_batch(engine: Engine, sequences: Sequence[Tokens], part: slice) -> np.ndarray:
    model, texts, softmax = engine.model, sequences[part], _LastSoftmax()
    layers = range(model.info.n_layers)
    read = torch.full((4, len(texts), len(layers), model.info.n_heads), torch.nan, device=model.device)
    last: list[dict[str, Tensor]] = [{} for _ in layers]

    def keep(layer: int, point: str, value: Tensor, hook: Any) -> None:
        last[layer][point] = value[:, -1].to(torch.float32, copy=True)

    def on_scores(layer: int, hooked: Scores, hook: Any) -> None:
        if (scores := softmax.undo(hooked)) is not None:
            row = scores[:, :, -1].float()
            # Keys outside a sliding window have the dtype's lowest score, which is finite.
            seen = row > torch.finfo(hooked.dtype).min / 2
            read[2, :, layer] = torch.where(seen, row.abs(), 0).sum(-1) / seen.sum(-1)
            read[3, :, layer] = 1 - row.softmax(-1)[..., 0]

    forms = logit_forms(engine)
    points = (Z, *(STREAM_POINTS if forms is not None else ()))
    hooks = [(in_block(i, point), partial(keep, i, point)) for i in layers for point in points]
    hooks += [(in_block(i, SCORES), partial(on_scores, i)) for i in layers]
    known = model.bridge.hook_dict
    with softmax:
        logits = engine.hooks.next_token_logits(texts, [hook for hook in hooks if hook[0] in known])
    checked(logits)
    for layer, values in enumerate(last):
        read[0, :, layer] = values[Z].abs().mean(-1)
        if forms is not None:
            read[1, :, layer] = logit_rms(model, layer, forms[layer], values)
    engine.batcher.progress.advance(len(texts))
    return read.cpu().numpy()


class _LastSoftmax(TorchFunctionMode):
    """Remembers the scores that last went into a softmax.

    Where the bridge doesn't compute attention itself, as on GPT-J, GPT-Neo and OPT, its hook for the scores is given
    the pattern instead.
    """

    def __init__(self) -> None:
        super().__init__()
        self.scores: Tensor | None = None

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function in (torch.softmax, Tensor.softmax, torch.nn.functional.softmax) and args:
            self.scores = args[0]
        return function(*args, **(kwargs or {}))

    def undo(self, hooked: Tensor) -> Tensor | None:
        """The scores behind what the hook was given, if they are known."""
        rounding = 8 * torch.finfo(hooked.dtype).eps + 1e-5
        if hooked.min() < 0 or (hooked.sum(-1, dtype=torch.float32) - 1).abs().max() > rounding:
            return hooked
        if self.scores is None or self.scores.numel() != hooked.numel():
            return None
        scores = self.scores.reshape(hooked.shape)
        return scores if (scores.float().softmax(-1) - hooked).abs().max() <= rounding else None
