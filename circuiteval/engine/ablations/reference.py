"""Runs the reference prompts, and makes ablated values of their activations: zeros, copies or means."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.ablations.pools import Pools
from circuiteval.engine.batch import Executor, NodeActivations
from circuiteval.engine.batching import Batcher, padded, upload
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.prompts import Tokens

Values = Float[Tensor, "layer row width"]
Donor = tuple[int, Sequence[int]]  # a prompt, and positions in its reference


class Means(NamedTuple):
    grid: list[list[int]]  # for each prompt and position, its row of `values`
    values: Values
    same: list[list[bool]]  # whether all that was averaged had read the prompt's own token there


@dataclass
class ReferenceRuns:
    pools: Pools
    seed: int
    mlps: bool
    executor: Executor
    batcher: Batcher
    zero: Float[Tensor, "layer 1 width"]
    _serial: object = field(default_factory=object)  # names these runs in the cache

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
            if len(here := by_prompt[starts[batch.start] : starts[batch.stop]]):
                run = self.executor.outputs(self.pools.sources[batch], self.mlps, keep=self.pools.clean)
                _accumulate(sums, pool[here], run, run.rows[prompt[here] - batch.start, position[here]])
        return index, sums

    def means(self, indices: Sequence[int], leave_own_out: bool) -> NodeActivations:
        """Return each prompt's mean: over its group or, where that is small, over its peers."""
        pooled: list[int] = []
        by_panel: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for i in indices:
            (by_panel[self.pools.panel(i)] if self.pools.in_small_group[i] else pooled).append(i)
        parts = [(pooled, self._pool_means(pooled, leave_own_out))] if pooled else []
        parts += [(some, self._peer_means(some, panel, leave_own_out)) for panel, some in by_panel.items()]
        grid: dict[int, list[int]] = {}
        same: dict[int, list[bool]] = {}
        first_row = 0
        for some, part in parts:
            grid |= {i: [first_row + row for row in path] for i, path in zip(some, part.grid, strict=True)}
            same |= dict(zip(some, part.same, strict=True))
            first_row += part.values.shape[1]
        values = torch.cat([part.values for _, part in parts], dim=1) if parts[1:] else parts[0][1].values
        unchanged = _from_the_start([same[i] for i in indices])
        return NodeActivations(padded([grid[i] for i in indices]), values.to(self.zero.dtype), unchanged=unchanged)

    def _pool_means(self, indices: Sequence[int], leave_own_out: bool) -> Means:
        """Sum each pool once, and take a prompt that is left out of its own mean off that sum."""
        index, sums = self._sums
        prefixes = PrefixTree([self.pools.sources[i] for i in indices]).of
        rows: dict[Hashable, int] = {}
        grid, chosen, counts, own = [], [], [], []
        for p, i in enumerate(indices):
            path = []
            copies = self.pools.copies_of(i) if leave_own_out else 0
            for t, pool in enumerate(self.pools.of(i)):
                # What is left out depends on the tokens up to that position.
                key = (pool, copies, prefixes[p, t]) if copies else pool
                if key not in rows:
                    own += [(len(rows), p, t, copies)] if copies else []
                    rows[key] = len(rows)
                    chosen.append(index[pool])
                    counts.append(len(self.pools.members[pool]) - copies)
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
        return Means(grid, values, same)

    def _peer_means(self, indices: Sequence[int], panel: tuple[int, ...], leave_own_out: bool) -> Means:
        """Average a panel's references, each aligned to the prompt's own."""
        pools = self.pools
        whole = [(j, range(len(pools.sources[j]))) for j in panel]
        run = self.batcher.cache.get((self._serial, panel), lambda: self._gather(whole)[0])
        rows: dict[tuple[int, ...], int] = {}  # by the rows of `run` that are averaged, with -1 for one left out
        grid, same = [], []
        for i in indices:
            peers = [slot for slot, j in enumerate(panel) if not (leave_own_out and j == pools.original[i])]
            read = np.full((len(panel), pools.lengths[i]), -1)
            own = np.ones(pools.lengths[i], dtype=bool)
            for slot in peers:
                positions = pools.reads_in(i, panel[slot])
                read[slot] = run.rows[slot, positions]
                tokens = np.array(pools.sources[panel[slot]])[positions]
                own &= (tokens == pools.items[i].tokens) & (np.arange(len(own)) == positions)
            grid.append([rows.setdefault(tuple(column), len(rows)) for column in read.T.tolist()])
            same.append(own.tolist())
        averaged = np.array(list(rows))
        values = self.zero.float().repeat(1, len(rows), 1)
        for of_peer in averaged.T:
            _accumulate(values, np.flatnonzero(of_peer >= 0), run, of_peer[of_peer >= 0])
        values /= upload((averaged >= 0).sum(axis=1, dtype=np.float32), values.device)[:, None]
        return Means(grid, values, same)

    def copies(self, indices: Sequence[int], donors: Sequence[Donor]) -> NodeActivations:
        """Return, for each prompt, its donor's activations."""
        gathered, rows = self._gather(donors)
        # A donor that has begun as the prompt has gives it nothing but its own values.
        own = [
            [rows.get(self.pools.items[i].tokens[: t + 1]) == path[t] for t in range(self.pools.lengths[i])]
            for i, path in zip(indices, gathered.rows.tolist(), strict=True)
        ]
        return replace(gathered, unchanged=_from_the_start(own))

    def _gather(self, donors: Sequence[Donor]) -> tuple[NodeActivations, dict[Tokens, int]]:
        """Run the donors' references, and return their activations, with the row of each beginning."""
        rows: dict[Tokens, int] = {}
        grid: list[list[int]] = []
        wanted: list[tuple[int, int]] = []
        for j, positions in donors:
            grid.append([])
            for t in positions:
                row = rows.setdefault(self.pools.sources[j][: t + 1], len(rows))
                if row == len(wanted):
                    wanted.append((j, t))
                grid[-1].append(row)
        prompt, position = np.array(wanted).T
        needed, slot = np.unique(prompt, return_inverse=True)
        sequences = [self.pools.sources[j] for j in needed]
        values = self.zero.repeat(1, len(rows), 1)
        for batch in self.batcher.split([len(tokens) for tokens in sequences]):
            run = self.executor.outputs(sequences[batch], self.mlps, keep=False)
            here = np.flatnonzero((slot >= batch.start) & (slot < batch.stop))
            _accumulate(values, here, run, run.rows[slot[here] - batch.start, position[here]])
        return NodeActivations(padded(grid), values), rows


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
