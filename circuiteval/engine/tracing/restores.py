"""What a causal trace restores: one token of the residual stream, or of a window of MLP or attention outputs."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.scoring import Completion
from circuiteval.models.hook_names import ATTN_OUT, MLP_OUT, RESID_POST

RESIDUAL, MLP, ATTENTION = "residual", "mlp", "attention"
HOOK_NAMES = {RESIDUAL: RESID_POST, MLP: MLP_OUT, ATTENTION: ATTN_OUT}


class Restore(NamedTuple):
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


def layers_of(kind: str, layer: int, window: int, n_layers: int) -> range:
    """Return the layers that are restored together. MLP 0 stands alone, since it can undo the embedding's noise."""
    if kind == RESIDUAL or (kind, layer) == (MLP, 0):
        return range(layer, layer + 1)
    first = layer - window // 2
    return range(max(1 if kind == MLP else 0, first), min(n_layers, first + window))
