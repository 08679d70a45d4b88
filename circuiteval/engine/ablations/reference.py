"""Runs the reference prompts, and makes ablated values of their activations: zeros, copies or means."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from circuiteval.engine.ablations.pools import Pools, Step
from circuiteval.engine.ablations.sums import SumsInFile, SumsOnDevice, accumulate, empty_sums, zero_rows
from circuiteval.engine.batch import Activations, BySite, Executor
from circuiteval.engine.batching import Batcher, padded, upload
from circuiteval.engine.prefix_tree import PrefixTree

SUMS_SHARE = 4  # the sums may take a quarter as much memory as the cache

Donor = tuple[int, Sequence[int]]  # a prompt, and positions in its reference
Reading = tuple[Step, Sequence[int]]  # positions in a prompt's reference, which goes on with some forced tokens


class Means(NamedTuple):
    grid: list[list[int]]  # for each prompt and position, its row of `values`
    values: BySite
    same: list[list[bool]]  # whether all that was averaged had read the prompt's own token there


@dataclass(eq=False)
class ReferenceRuns:
    pools: Pools
    seed: int
    executor: Executor
    batcher: Batcher
    zero: BySite  # one row for each site that is ablated
    shrink: int = 1  # how much smaller its batches are than `batch_size`

    def __post_init__(self) -> None:
        self.sites = tuple(self.zero)
        self.device = self.zero[self.sites[0]].device
        self.dtype = self.zero[self.sites[0]].dtype
        self._serial = object()  # names these runs in the cache
        # The tokens at the start of every sequence that the executor computes only once.
        self.shared = self.pools.shared if self.executor.shares_beginnings else 0

    def zeros(self, indices: Sequence[int]) -> Activations:
        """Return zeros for every position of these prompts' sequences."""
        sequences = (tokens for i in indices for tokens in self.pools.items[i].sequences)
        return Activations(padded([[0] * len(tokens) for tokens in sequences]), self.zero)

    def _divide(self, sums: BySite, counts: np.ndarray) -> None:
        divisors = upload(counts.astype(np.float32), self.device)[:, None]
        for values in sums.values():
            values /= divisors

    def _run(self, indices: Sequence[int], keep: bool = True) -> tuple[Activations, np.ndarray]:
        """Run some prompts' continued references, and return each prompt's first sequence too."""
        by_prompt = [self.pools.continued(i) for i in indices]
        counts = np.array([len(each) for each in by_prompt])
        run = self.executor.outputs([tokens for each in by_prompt for tokens in each], self.sites, keep, self.shared)
        return run, counts.cumsum() - counts

    @cached_property
    def _sums(self) -> tuple[dict[Hashable, int], SumsOnDevice | SumsInFile]:
        """Each pool's row, and the sums of the pools' activations."""
        pools = self.pools
        index = {pool: row for row, pool in enumerate([*pools.members, *pools.later_members])}
        cells = [(index[pool], i, 0, pools.reads(i)[t]) for pool, of in pools.members.items() for i, t in of.tolist()]
        for pool, steps in pools.later_members.items():
            cells += [(index[pool], i, pools.items[i].steps[f], len(pools.sources[i] + f) - 1) for i, f in steps]
        row, prompt, continuation, position = np.array(cells).T
        sums = empty_sums(self.zero, len(index), self.batcher.cache.limit // SUMS_SHARE)
        by_prompt = np.argsort(prompt, kind="stable")
        prompts = range(len(pools.items))
        starts = np.searchsorted(prompt[by_prompt], np.arange(len(prompts) + 1))
        sizes = [sum(len(tokens) - self.shared for tokens in pools.continued(i)) for i in prompts]
        for batch in self.batcher.split(sizes, self.shrink, self.shared > 0):
            if len(here := by_prompt[starts[batch.start] : starts[batch.stop]]):
                run, first = self._run(prompts[batch], keep=pools.clean)
                sequence = first[prompt[here] - batch.start] + continuation[here]
                added = np.stack([row[here], run.rows[sequence, position[here]]])
                (targets, rows), times = np.unique(added, axis=1, return_counts=True)
                sums.add(targets, run, rows, times)
        return index, sums

    def means(self, indices: Sequence[int], leave_own_out: bool) -> Activations:
        """Return each prompt's mean: over its group or, where that is small, over its peers."""
        pooled: list[int] = []
        by_panel: dict[tuple[int, ...], list[int]] = defaultdict(list)
        distinct = list(dict.fromkeys(indices))
        for i in distinct:
            (by_panel[self.pools.panel(i)] if self.pools.in_small_group[i] else pooled).append(i)
        parts = [(pooled, self._pool_means(pooled, leave_own_out))] if pooled else []
        parts += [(some, self._peer_means(some, panel, leave_own_out)) for panel, some in by_panel.items()]
        if self.pools.first_pooled:
            parts.insert(0, (distinct, self._beginning(len(distinct))))
        grid: dict[int, list[int]] = defaultdict(list)
        same: dict[int, list[bool]] = defaultdict(list)
        first_row = 0
        for some, part in parts:
            for i, path, own in zip(some, part.grid, part.same, strict=True):
                grid[i] += [first_row + row for row in path]
                same[i] += own
            first_row += len(part.values[self.sites[0]])
        later, later_values = self._later_means(indices, leave_own_out)
        paths = []
        unchanged = []
        for i in indices:
            for continuation in self.pools.items[i].continuations:
                steps = range(1, len(continuation) + 1)
                paths.append(grid[i] + [first_row + later[i, j] if (i, j) in later else grid[i][-1] for j in steps])
                unchanged.append(same[i] + [False] * len(continuation))
        tables = [part.values for _, part in parts] + later_values
        values = {}
        for site in self.sites:
            of_parts = [table[site].to(self.dtype) for table in tables]
            values[site] = torch.cat(of_parts) if len(tables) > 1 else of_parts[0]
        return Activations(padded(paths), values, unchanged=_from_the_start(unchanged))

    def _beginning(self, prompts: int) -> Means:
        """Return the means in the shared beginning, where any one reference's values are those of all."""
        pools = self.pools
        source = pools.sources[0][: pools.shared]
        run = self.executor.outputs([source], self.sites, shared=self.shared)
        same = [a == b for a, b in zip(source, pools.items[0].tokens, strict=False)]
        values = {site: run.values[site] for site in self.sites}
        return Means([run.rows[0].tolist()] * prompts, values, [same] * prompts)

    def _later_means(
        self, indices: Sequence[int], leave_own_out: bool
    ) -> tuple[dict[tuple[int, int], int], list[BySite]]:
        """Return the row of each prompt's j-th later position, and the table of those rows if there are any."""
        pools = self.pools
        rows: dict[tuple[Hashable, int | None], int] = {}  # by pool, and by the prompt that is left out of it
        grid = {}
        for i in indices:
            left_out = int(pools.original[i]) if leave_own_out else None
            for j in range(1, max(map(len, pools.items[i].continuations)) + 1):
                if (pool := pools.later_pool(i, j, leave_own_out)) is not None:
                    grid[i, j] = rows.setdefault((pool, left_out), len(rows))
        if not rows:
            return grid, []
        values = self._sums_of([pool for pool, _ in rows])
        counts = np.array([len(pools.later_members[pool]) for pool, _ in rows])
        if own := [(row, s) for (pool, i), row in rows.items() if i is not None for s in pools.own_members(i, pool)]:
            run = self._gather([((i, forced), [len(pools.sources[i] + forced) - 1]) for _, (i, forced) in own])
            targets = np.array([row for row, _ in own])
            accumulate(values, targets, run, run.rows[:, 0], -np.ones(len(own)))
            counts -= np.bincount(targets)
        self._divide(values, counts)
        return grid, [values]

    def _sums_of(self, pools: Sequence[Hashable]) -> BySite:
        index, sums = self._sums
        return sums.take(np.array([index[pool] for pool in pools]))

    def _pool_means(self, indices: Sequence[int], leave_own_out: bool) -> Means:
        """Sum each pool once, and take a prompt that is left out of its own mean off that sum."""
        start = self.pools.first_pooled
        prefixes = PrefixTree([self.pools.sources[i] for i in indices]).of
        rows: dict[Hashable, int] = {}
        grid = []
        chosen = []
        counts = []
        own = []  # what is taken off the sums: row, prompt, position and copies
        for p, i in enumerate(indices):
            path = []
            copies = self.pools.copies_of(i) if leave_own_out else 0
            for t, pool in enumerate(self.pools.of(i), start):
                # What is left out depends on the tokens up to that position.
                key = (pool, copies, prefixes[p, t]) if copies else pool
                if key not in rows:
                    own += [(len(rows), p, t, copies)] if copies else []
                    rows[key] = len(rows)
                    chosen.append(pool)
                    counts.append(len(self.pools.members[pool]) - copies)
                path.append(rows[key])
            grid.append(path)
        values = self._sums_of(chosen)
        if own:
            row, prompt, position, times = np.array(own).T
            run, first = self._run(indices)
            accumulate(values, row, run, run.rows[first[prompt], position], -times)
        self._divide(values, np.array(counts))
        common = self.pools.common_beginning
        items = self.pools.items
        same = [
            [
                pool in common and common[pool] == items[i].tokens[: t + 1]
                for t, pool in enumerate(self.pools.of(i), start)
            ]
            for i in indices
        ]
        return Means(grid, values, same)

    def _peer_means(self, indices: Sequence[int], panel: tuple[int, ...], leave_own_out: bool) -> Means:
        """Average a panel's references, each aligned to the prompt's own."""
        pools = self.pools
        whole = [((j, ()), range(len(pools.sources[j]))) for j in panel]
        run = self.batcher.cache.get((self._serial, panel), lambda: self._gather(whole))
        rows: dict[tuple[int, ...], int] = {}  # by the rows of `run` that are averaged, with -1 for one left out
        grid = []
        same = []
        for i in indices:
            peers = [slot for slot, j in enumerate(panel) if not (leave_own_out and j == pools.original[i])]
            read = np.full((len(panel), pools.lengths[i]), -1)
            own = np.ones(pools.lengths[i], dtype=bool)
            for slot in peers:
                positions = pools.reads_in(i, panel[slot])
                read[slot] = run.rows[slot, positions]
                tokens = np.array(pools.sources[panel[slot]])[positions]
                own &= (tokens == pools.items[i].tokens) & (np.arange(len(own)) == positions)
            grid.append([rows.setdefault(tuple(column), len(rows)) for column in read.T[pools.shared :].tolist()])
            same.append(own[pools.shared :].tolist())
        averaged = np.array(list(rows))
        values = zero_rows(self.zero, len(rows))
        for of_peer in averaged.T:
            accumulate(values, np.flatnonzero(of_peer >= 0), run, of_peer[of_peer >= 0])
        self._divide(values, (averaged >= 0).sum(axis=1))
        return Means(grid, values, same)

    def copies(self, indices: Sequence[int], donors: Sequence[Donor]) -> Activations:
        """Return, for each prompt, its donor's activations. The donor goes on with the prompt's own continuations."""
        readings: list[Reading] = []
        for i, (j, positions) in zip(indices, donors, strict=True):
            end = len(self.pools.sources[j])
            for forced in self.pools.items[i].continuations:
                readings.append(((j, forced), [*positions, *range(end, end + len(forced))]))
        # A donor that has begun as the prompt has gives it nothing but its own values.
        sequences = [tokens for i in indices for tokens in self.pools.items[i].sequences]
        own = []
        for tokens, ((j, forced), positions) in zip(sequences, readings, strict=True):
            source = self.pools.sources[j] + forced
            own.append([read == t and source[t] == tokens[t] for t, read in enumerate(positions)])
        return replace(self._gather(readings), unchanged=_from_the_start(own))

    def _gather(self, readings: Sequence[Reading]) -> Activations:
        """Run some references, and return their activations at the positions read. Equal beginnings share a row."""
        numbers = {step: number for number, step in enumerate(sorted({step for step, _ in readings}))}
        references = [self.pools.sources[j] + forced for j, forced in numbers]
        tree = PrefixTree(references)
        read = tree.of[np.array([[numbers[step]] for step, _ in readings]), padded([at for _, at in readings])]
        cells, grid = np.unique(read, return_inverse=True)
        needed, slot = np.unique(tree.prompt[cells], return_inverse=True)
        sequences = [references[number] for number in needed]
        values = zero_rows(self.zero, len(cells), self.dtype)
        for batch in self.batcher.split([len(each) - self.shared for each in sequences], self.shrink, self.shared > 0):
            run = self.executor.outputs(sequences[batch], self.sites, False, self.shared)
            here = np.flatnonzero((slot >= batch.start) & (slot < batch.stop))
            accumulate(values, here, run, run.rows[slot[here] - batch.start, tree.position[cells[here]]])
        return Activations(grid.reshape(read.shape), values)


def _from_the_start(same: list[list[bool]]) -> np.ndarray:
    """Mark where an ablated value is the prompt's own, and all before it are too."""
    return np.logical_and.accumulate(padded(same), axis=1)
