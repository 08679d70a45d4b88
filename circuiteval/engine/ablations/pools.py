"""What an ablated node's output becomes. Both executors take their values from here."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from circuiteval.engine.ablations.methods import reference_of
from circuiteval.engine.batch import Executor, NodeActivations
from circuiteval.engine.batching import Batcher, padded, upload
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.prompts.prompt_set import MIN_GROUP, PromptSet

FIRST, REST, EVERY, LAST = ("first",), ("rest",), ("every",), ("last",)


class Ablation:
    """A pool is the reference tokens that one ablated value is a mean of, or is drawn from."""

    def __init__(
        self,
        method: str,
        prompts: PromptSet,
        seed: int,
        mlps: bool,
        executor: Executor,
        batcher: Batcher,
        zero: Tensor,  # [layer, 1, width]
    ) -> None:
        self.method, self.items, self.seed, self.mlps = method, prompts.items, seed, mlps
        self.executor, self.batcher, self.zero = executor, batcher, zero
        self.reference = reference_of(method, prompts)
        self.clean = self.reference != "counterfactuals"
        self.sources = [item.tokens if self.clean else item.counterfactual or () for item in self.items]
        # Copies of one prompt count once: they would ablate as little as that prompt alone.
        keys = [(item.tokens, source) for item, source in zip(self.items, self.sources, strict=True)]
        first: dict[Hashable, int] = {}
        self.original = np.array([first.setdefault(key, i) for i, key in enumerate(keys)])
        sizes = Counter(group for group, _ in {(item.group, key) for item, key in zip(self.items, keys, strict=True)})
        self.in_small_group = np.array([sizes[item.group] < MIN_GROUP for item in self.items])
        lengths = np.array([len(self.sources[i]) for i in first.values()])
        # How many tokens, first ones aside, stand at each distance from their prompt's end.
        self._standing = [int((lengths - 1 > distance).sum()) for distance in range(lengths.max())]

    def replacements(self, indices: Sequence[int]) -> NodeActivations:
        """The ablated values for these prompts."""
        if self.method == "zero":
            return NodeActivations(self._grid([[0] * len(self.sources[i]) for i in indices]), self.zero)
        if self.method == "counterfactual":
            return self._copied([[(i, t) for t in range(len(self.sources[i]))] for i in indices])
        if self.method == "resample":
            return self._copied([self._donors(i) for i in indices])
        return self._means(indices)

    def _pools(self, i: int) -> list[Hashable]:
        """The pool of each position of a prompt."""
        length = len(self.sources[i])
        if self.method in ("mean_pooled", "mean_last"):
            return [EVERY if self.method == "mean_pooled" else LAST] * length
        if not self.in_small_group[i]:
            return [(self.items[i].group, t) for t in range(length)]
        distances = range(length - 2, -1, -1)
        return [FIRST, *(("end", d) if self._standing[d] >= MIN_GROUP else REST for d in distances)]

    @cached_property
    def _members(self) -> dict[Hashable, np.ndarray]:
        """The (prompt, position) pairs in each pool that is used."""
        used = {pool for i in range(len(self.items)) for pool in self._pools(i)}
        members = defaultdict(list)
        for i, source in enumerate(self.sources):
            for t in range(len(source)):
                distance = len(source) - 1 - t
                pools = [EVERY, (self.items[i].group, t), *([REST, ("end", distance)] if t else [FIRST])]
                for pool in [*pools, *([] if distance else [LAST])]:
                    if pool in used:
                        members[pool].append((i, t))
        return {pool: np.array(pairs) for pool, pairs in members.items()}

    @cached_property
    def _sums(self) -> tuple[dict[Hashable, int], Tensor]:
        """Each pool's row, and its sum: [layer, pool, width]."""
        index = {pool: row for row, pool in enumerate(self._members)}
        prompt, position = np.concatenate(list(self._members.values())).T
        pool = np.repeat(np.arange(len(index)), [len(pairs) for pairs in self._members.values()])
        sums = self.zero.float().repeat(1, len(index), 1)
        for batch in self.batcher.split([len(source) for source in self.sources]):
            run = self.executor.outputs(self.sources[batch], self.mlps, keep=self.clean)
            here = (prompt >= batch.start) & (prompt < batch.stop)
            _accumulate(sums, pool[here], run, run.rows[prompt[here] - batch.start, position[here]], 1)
        return index, sums

    def _means(self, indices: Sequence[int]) -> NodeActivations:
        index, sums = self._sums
        leave_own_out = self.clean and self.method in ("mean", "mean_clean")
        prefixes = PrefixTree([self.sources[i] for i in indices]).of
        rows: dict[Hashable, int] = {}
        grid, chosen, counts, own = [], [], [], []
        for p, i in enumerate(indices):
            path = []
            for pool in self._pools(i):
                members = self._members[pool]
                mine = members[self.original[members[:, 0]] == self.original[i], 1] if leave_own_out else []
                # What is left out depends on the tokens up to the last position that is left out.
                key = (pool, len(mine), prefixes[p, max(mine)]) if len(mine) else pool
                if key not in rows:
                    own += [(len(rows), p, position) for position in mine]
                    rows[key] = len(rows)
                    chosen.append(index[pool])
                    counts.append(len(members) - len(mine))
                path.append(rows[key])
            grid.append(path)
        values = sums[:, upload(np.array(chosen), sums.device)]
        if own:
            row, prompt, position = np.array(own).T
            run = self.executor.outputs([self.sources[i] for i in indices], self.mlps)
            _accumulate(values, row, run, run.rows[prompt, position], -1)
        values /= upload(np.array(counts, dtype=np.float32), sums.device)[:, None]
        return NodeActivations(self._grid(grid), values.to(self.zero.dtype))

    def _donors(self, i: int) -> list[tuple[int, int]]:
        """The (prompt, position) behind each position: one other prompt, as far as that one reaches."""
        priority = np.random.default_rng([self.seed, 2, i]).random(len(self.items))
        priority[self.original == self.original[i]] = -1
        tie_break = np.random.default_rng([self.seed, 3, i])
        donors = []
        for pool in self._pools(i):
            members = self._members[pool]
            ranks = priority[members[:, 0]]
            donors.append(tuple(tie_break.choice(members[ranks == ranks.max()]).tolist()))
        return donors

    def _copied(self, donors: list[list[tuple[int, int]]]) -> NodeActivations:
        rows: dict[Hashable, int] = {}
        grid: list[list[int]] = []
        wanted: list[tuple[int, int]] = []
        for path in donors:
            grid.append([])
            for j, t in path:
                row = rows.setdefault(self.sources[j][: t + 1], len(rows))
                if row == len(wanted):
                    wanted.append((j, t))
                grid[-1].append(row)
        prompt, position = np.array(wanted).T
        needed, slot = np.unique(prompt, return_inverse=True)
        sequences = [self.sources[j] for j in needed]
        values = self.zero.repeat(1, len(rows), 1)
        for batch in self.batcher.split([len(tokens) for tokens in sequences]):
            run = self.executor.outputs(sequences[batch], self.mlps, keep=False)
            here = np.flatnonzero((slot >= batch.start) & (slot < batch.stop))
            _accumulate(values, here, run, run.rows[slot[here] - batch.start, position[here]], 1)
        return NodeActivations(self._grid(grid), values)

    @staticmethod
    def _grid(rows: list[list[int]]) -> np.ndarray:
        return padded([tuple(path) for path in rows])


def _accumulate(into: Tensor, targets: np.ndarray, run: NodeActivations, rows: np.ndarray, sign: int) -> None:
    to, source = upload(np.stack([targets, rows]), into.device)
    for layer, values in zip(into, run.values, strict=True):
        # Unlike index_add_, this adds in a fixed order on a GPU, so a run repeats exactly.
        if into.is_cuda:
            layer.index_put_((to,), sign * values[source].to(into.dtype), accumulate=True)
        else:
            layer.index_add_(0, to, values[source].to(into.dtype), alpha=sign)
