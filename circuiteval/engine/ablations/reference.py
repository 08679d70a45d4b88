"""Runs the reference prompts, and makes ablated values of their activations: zeros, copies or means."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.ablations.pools import Pools
from circuiteval.engine.batch import Executor, NodeActivations
from circuiteval.engine.batching import Batcher, padded, upload
from circuiteval.engine.prefix_tree import PrefixTree

Values = Float[Tensor, "layer row width"]


@dataclass
class ReferenceRuns:
    pools: Pools
    seed: int
    mlps: bool
    executor: Executor
    batcher: Batcher
    zero: Float[Tensor, "layer 1 width"]

    def zeros(self, indices: Sequence[int]) -> NodeActivations:
        return NodeActivations(padded([[0] * self.pools.lengths[i] for i in indices]), self.zero)

    @cached_property
    def _sums(self) -> tuple[dict[Hashable, int], Values]:
        index = {pool: row for row, pool in enumerate(self.pools.members)}
        members = np.concatenate(list(self.pools.members.values())).tolist()
        prompt, position = np.array([(i, self.pools.read_at(i, t)) for i, t in members]).T
        pool = np.repeat(np.arange(len(index)), [len(pairs) for pairs in self.pools.members.values()])
        sums = self.zero.float().repeat(1, len(index), 1)
        by_prompt = np.argsort(prompt, kind="stable")
        starts = np.searchsorted(prompt[by_prompt], np.arange(len(self.pools.sources) + 1))
        for batch in self.batcher.split([len(source) for source in self.pools.sources]):
            run = self.executor.outputs(self.pools.sources[batch], self.mlps, keep=self.pools.clean)
            here = by_prompt[starts[batch.start] : starts[batch.stop]]
            _accumulate(sums, pool[here], run, run.rows[prompt[here] - batch.start, position[here]])
        return index, sums

    def means(self, indices: Sequence[int], leave_own_out: bool) -> NodeActivations:
        """Each pool is summed once. A prompt that is left out of its own mean is then taken off that sum."""
        index, sums = self._sums
        prefixes = PrefixTree([self.pools.sources[i] for i in indices]).of
        rows: dict[Hashable, int] = {}
        grid, chosen, counts, own = [], [], [], []
        for p, i in enumerate(indices):
            path = []
            left_out = self.pools.own(i) if leave_own_out else [(0, ())] * self.pools.lengths[i]
            for pool, (copies, mine) in zip(self.pools.of(i), left_out, strict=True):
                # What is left out depends on the tokens up to the last position that is left out.
                key = (pool, copies, prefixes[p, mine[-1]]) if mine else pool
                if key not in rows:
                    own += [(len(rows), p, position, copies) for position in mine]
                    rows[key] = len(rows)
                    chosen.append(index[pool])
                    counts.append(len(self.pools.members[pool]) - copies * len(mine))
                path.append(rows[key])
            grid.append(path)
        values = sums[:, upload(np.array(chosen), sums.device)]
        if own:
            row, prompt, position, times = np.array(own).T
            run = self.executor.outputs([self.pools.sources[i] for i in indices], self.mlps)
            _accumulate(values, row, run, run.rows[prompt, position], -times)
        values /= upload(np.array(counts, dtype=np.float32), sums.device)[:, None]
        common, items = self.pools.common_beginning, self.pools.items
        same = [[common.get(p) == items[i].tokens[: t + 1] for t, p in enumerate(self.pools.of(i))] for i in indices]
        return NodeActivations(padded(grid), values.to(self.zero.dtype), unchanged=_from_the_start(same))

    def copies(self, indices: Sequence[int], donors: list[list[tuple[int, int]]]) -> NodeActivations:
        """For each position of each prompt, the activations at a reference (prompt, position)."""
        rows: dict[Hashable, int] = {}
        grid: list[list[int]] = []
        wanted: list[tuple[int, int]] = []
        for path in donors:
            grid.append([])
            for j, t in path:
                row = rows.setdefault(self.pools.beginning(j, t), len(rows))
                if row == len(wanted):
                    wanted.append((j, self.pools.read_at(j, t)))
                grid[-1].append(row)
        prompt, position = np.array(wanted).T
        needed, slot = np.unique(prompt, return_inverse=True)
        sequences = [self.pools.sources[j] for j in needed]
        values = self.zero.repeat(1, len(rows), 1)
        for batch in self.batcher.split([len(tokens) for tokens in sequences]):
            run = self.executor.outputs(sequences[batch], self.mlps, keep=False)
            here = np.flatnonzero((slot >= batch.start) & (slot < batch.stop))
            _accumulate(values, here, run, run.rows[slot[here] - batch.start, position[here]])
        # A donor that has begun as the prompt has gives it nothing but its own values.
        own = [
            [rows.get(self.pools.items[i].tokens[: t + 1]) == row for t, row in enumerate(path)]
            for i, path in zip(indices, grid, strict=True)
        ]
        return NodeActivations(padded(grid), values, unchanged=_from_the_start(own))


def _from_the_start(same: list[list[bool]]) -> np.ndarray:
    """Where an ablated value is the prompt's own, and all before it are too."""
    return np.logical_and.accumulate(padded(same), axis=1)


def _accumulate(
    into: Values, targets: np.ndarray, run: NodeActivations, rows: np.ndarray, times: np.ndarray | None = None
) -> None:
    to, source = upload(np.stack([targets, rows]), into.device)
    factors = None if times is None else upload(times[:, None].astype(np.float32), into.device)
    for layer, values in zip(into, run.values, strict=True):
        added = values[source].to(into.dtype)
        if factors is not None:
            added *= factors
        # Unlike index_add_, this adds in a fixed order on a GPU, so a run repeats exactly.
        if into.is_cuda:
            layer.index_put_((to,), added, accumulate=True)
        else:
            layer.index_add_(0, to, added)
