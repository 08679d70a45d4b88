"""Scores that rank components: as a file gives them for nodes, and as an array over one graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from circuiteval.circuits.nodes import Node


@dataclass(frozen=True)
class NodeRanking:
    """Scores of nodes. Where their sign is known, a node that helps the task scores positive."""

    scores: Mapping[Node, float]
    convention: str | None  # what the file's scores are, and whether their sign was turned; None if that isn't known

    def best_first(self, absolute: bool = False) -> list[Node]:
        return sorted(self.scores, key=lambda n: (-(abs(self.scores[n]) if absolute else self.scores[n]), n))

    @property
    def digest_key(self) -> list[tuple[object, float]]:
        return [(node.digest_key, score) for node, score in sorted(self.scores.items())]


@dataclass(frozen=True, eq=False)
class Ranking:
    """A score for each component of one graph."""

    scores: np.ndarray  # NaN where a component has none
    tie_order: np.ndarray | None = None  # of two equal scores, the one with the lower value here comes first

    @property
    def unscored(self) -> int:
        return int(np.isnan(self.scores).sum())

    @property
    def digest(self) -> str:
        return sha256(np.nan_to_num(self.scores, nan=np.inf).tobytes()).hexdigest()

    def best_first(self, absolute: bool) -> np.ndarray:
        """Return all components in order. One with no score counts as 0, and by default follows those that score 0."""
        scores = np.nan_to_num(self.scores)
        tie_order = np.isnan(self.scores) if self.tie_order is None else self.tie_order
        return np.lexsort((tie_order, -(np.abs(scores) if absolute else scores)))
