"""The distinct cells of a batch. A cell is a (prompt, position), and prompts that begin alike share theirs.

1. Walk each prompt from its first token. A step's key is the cell before, the token, and any `marks` there,
   such as which ablated value it gets.
2. A key that was seen before gives the same cell, since a causal model computes the same there. A new one gives
   the next number, and the cell belongs to this prompt.
3. So each cell is computed once, and `of` spreads the results back over the prompts.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int, Shaped

from circuiteval.engine.batching import padded
from circuiteval.prompts import Tokens

Cells = Int[np.ndarray, " _chosen"]  # their numbers, sorted
Marked = Bool[np.ndarray, " cell"]


class PrefixTree:
    def __init__(self, sequences: Sequence[Tokens], marks: Sequence[np.ndarray] = ()) -> None:
        self.tokens = padded(sequences)
        self.of = np.empty_like(self.tokens)  # [prompt, position]; padding repeats the last cell
        keys = np.stack([self.tokens, *marks], axis=-1)
        # The steps that all prompts take together needn't be walked.
        common = int(np.logical_and.accumulate((keys == keys[0]).all(axis=(0, 2))).sum())
        common = min(common, min(map(len, sequences)) - 1)
        self.of[:, :common] = np.arange(common)
        known: dict[tuple[int, ...], int] = {}
        owners = [(0, position) for position in range(common)]
        for prompt, (tokens, steps) in enumerate(zip(sequences, keys[:, common:].tolist(), strict=True)):
            cell = common - 1
            path = []
            for position in range(common, len(tokens)):
                cell = known.setdefault((cell, *steps[position - common]), common + len(known))
                path.append(cell)
                if cell == len(owners):
                    owners.append((prompt, position))
            self.of[prompt, common:] = path + path[-1:] * (self.of.shape[1] - len(tokens))
        self.prompt, self.position = np.array(owners).T

    def __len__(self) -> int:
        return len(self.prompt)

    def pick(self, grid: Shaped[np.ndarray, "prompt position ..."]) -> Shaped[np.ndarray, "cell ..."]:
        """Return each cell's entry of a grid."""
        return grid[self.prompt, self.position]

    def changed(
        self, unchanged: Bool[np.ndarray, "prompt position"] | None, scored: Int[np.ndarray, " scored"]
    ) -> Cells:
        """Return the cells that aren't known to be `unchanged`, and the `scored` ones, where the logits are read."""
        needed = np.ones(len(self), dtype=bool) if unchanged is None else ~self.pick(unchanged)
        needed[scored] = True
        return np.flatnonzero(needed)

    def downstream(self, chosen: Marked) -> Marked:
        """Mark the cells that can attend to a chosen one."""
        return self.pick(np.logical_or.accumulate(chosen[self.of], axis=1))

    def upstream(self, chosen: Marked) -> Marked:
        """Mark the cells that a chosen one can attend to."""
        seen = np.logical_or.accumulate(chosen[self.of][:, ::-1], axis=1)[:, ::-1]
        reached = np.zeros(len(self), dtype=bool)
        reached[self.of[seen]] = True
        return reached
