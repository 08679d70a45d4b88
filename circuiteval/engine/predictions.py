"""What the untouched model says after some prompts. It needs no site, so it runs on any architecture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float

from circuiteval.engine.engine import Engine
from circuiteval.engine.target import Target, checked, log_softmax
from circuiteval.prompts import TokenizedPrompt, Tokens

PerPrompt = Float[np.ndarray, " prompt"]


@dataclass(frozen=True)
class Predictions:
    ld: PerPrompt
    top1: PerPrompt
    said: list[Tokens]  # the greedy tokens, up to the first that ends an answer or leaves them all


@torch.no_grad()
def predict(engine: Engine, items: Sequence[TokenizedPrompt]) -> Predictions:
    """Run the full model on the prompts."""
    ld = np.empty(len(items))
    top1 = np.empty(len(items))

    def work(part: slice) -> list[Tokens]:
        target = Target(items[part], engine.model.device)
        sequences = [tokens for item in items[part] for tokens in item.sequences]
        logits = engine.hooks.forward(sequences, at=np.stack([target.sequences, target.positions]))
        top = checked(log_softmax(logits)).argmax(-1).tolist()
        ld[part] = target.ld(logits).cpu().numpy()
        top1[part] = target.answer.is_greedy(logits).cpu().numpy()
        engine.batcher.progress.advance(len(target.items))
        return [_greedy(cells, top) for cells in target.cells]

    engine.batcher.progress.expect(len(items))
    said = engine.batcher.map([item.size for item in items], work)
    return Predictions(ld, top1, [tokens for batch in said for tokens in batch])


def _greedy(cell_after: dict[Tokens, int], top: Sequence[int]) -> Tokens:
    said: Tokens = ()
    while said in cell_after:
        said += (top[cell_after[said]],)
    return said
