"""The distinct (prompt, position) cells of a batch."""

from collections.abc import Sequence

import numpy as np

from circuiteval.engine.batching import padded
from circuiteval.prompts.prompt_set import Tokens


class PrefixTree:
    """Prompts share a cell as long as their tokens, and their `marks`, have agreed so far.

    A cell belongs to the first prompt that holds it, and cells are numbered prompt by prompt.
    """

    def __init__(self, sequences: Sequence[Tokens], marks: Sequence[np.ndarray] = ()) -> None:
        self.tokens = padded(sequences)
        self.lengths = np.array([len(tokens) for tokens in sequences])
        self.of = np.empty_like(self.tokens)  # [prompt, position]; padding repeats the last cell
        keys = np.stack([self.tokens, *marks], axis=-1).tolist()
        known: dict[tuple[int, ...], int] = {}
        owners: list[tuple[int, int]] = []
        for prompt, length in enumerate(self.lengths):
            cell, path = -1, []
            for position in range(length):
                cell = known.setdefault((cell, *keys[prompt][position]), len(known))
                path.append(cell)
                if cell == len(owners):
                    owners.append((prompt, position))
            self.of[prompt] = path + path[-1:] * (self.of.shape[1] - length)
        self.prompt, self.position = np.array(owners).T
        self.last = self.of[:, -1]

    def __len__(self) -> int:
        return len(self.prompt)

    def pick(self, grid: np.ndarray) -> np.ndarray:
        """[prompt, position, ...] to [cell, ...]."""
        return grid[self.prompt, self.position]

    def downstream(self, chosen: np.ndarray) -> np.ndarray:
        """The cells that can attend to a chosen one."""
        return self.pick(np.logical_or.accumulate(chosen[self.of], axis=1))

    def upstream(self, chosen: np.ndarray) -> np.ndarray:
        """The cells that a chosen one can attend to."""
        seen = np.logical_or.accumulate(chosen[self.of][:, ::-1], axis=1)[:, ::-1]
        reached = np.zeros(len(self), dtype=bool)
        reached[self.of[seen]] = True
        return reached
