"""Which reference tokens each ablated value is a mean of, or is drawn from. Such a set of tokens is a pool.

1. A prompt's reference is its counterfactual, or the prompt itself. Its group has its template and length.
   Positions are always the prompt's: a counterfactual of another length is read through its alignment.
2. In a group of five distinct prompts or more, a position's pool is that position in the group's references.
3. A smaller group would ablate too little, so it draws on the whole set. Its first token takes all first tokens.
   Any other takes the tokens as far from their prompt's end, or all later tokens if fewer than five stand there.
4. A prompt's donors are the members of its pools that come first in a random order of the other prompts.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cache, cached_property
from typing import cast

import numpy as np
from jaxtyping import Float, Int

from circuiteval.core.seeds import Stream, generator
from circuiteval.prompts import MIN_GROUP, PromptSet, Tokens

FIRST, REST, EVERY, LAST = ("first",), ("rest",), ("every",), ("last",)


class Pools:
    def __init__(self, prompts: PromptSet, clean: bool, only: Hashable = None) -> None:
        """`clean` takes the prompts themselves as the reference, and `only` is one pool for every position."""
        self.items, self.clean, self.only = prompts.items, clean, only
        self.sources = [item.tokens if clean else item.counterfactual or () for item in self.items]
        # Copies of one prompt count once: they would ablate as little as that prompt alone.
        keys = [(item.tokens, source) for item, source in zip(self.items, self.sources, strict=True)]
        first: dict[Hashable, int] = {}
        self.original = np.array([first.setdefault(key, i) for i, key in enumerate(keys)])
        sizes = Counter(group for group, _ in {(item.group, key) for item, key in zip(self.items, keys, strict=True)})
        self.in_small_group = np.array([sizes[item.group] < MIN_GROUP for item in self.items])
        self.lengths = [len(item.tokens) for item in self.items]
        lengths = np.array([self.lengths[i] for i in first.values()])
        # How many tokens, first ones aside, stand at each distance from their prompt's end.
        self._standing = [int((lengths - 1 > distance).sum()) for distance in range(lengths.max())]

    def read_at(self, i: int, t: int) -> int:
        """The position in a prompt's reference that stands for its position `t`."""
        return t if self.clean else self.items[i].alignment[t]

    def beginning(self, i: int, t: int) -> Tokens:
        """All that the reference has read by then."""
        return self.sources[i][: self.read_at(i, t) + 1]

    def of(self, i: int) -> list[Hashable]:
        """The pool of each position of a prompt."""
        length = self.lengths[i]
        if self.only:
            return [self.only] * length
        if not self.in_small_group[i]:
            return [(self.items[i].group, t) for t in range(length)]
        distances = range(length - 2, -1, -1)
        return [FIRST, *(("end", d) if self._standing[d] >= MIN_GROUP else REST for d in distances)]

    @cached_property
    def members(self) -> dict[Hashable, Int[np.ndarray, "member 2"]]:
        """The (prompt, position) pairs in each pool that is used."""
        used = {pool for i in range(len(self.items)) for pool in self.of(i)}
        members = defaultdict(list)
        for i, length in enumerate(self.lengths):
            for t in range(length):
                distance = length - 1 - t
                pools = [EVERY, (self.items[i].group, t), *([REST, ("end", distance)] if t else [FIRST])]
                for pool in [*pools, *([] if distance else [LAST])]:
                    if pool in used:
                        members[pool].append((i, t))
        return {pool: np.array(pairs) for pool, pairs in members.items()}

    @cached_property
    def common_beginning(self) -> dict[Hashable, Tokens]:
        """For the pools whose members have all read the same tokens: those tokens."""
        common = {}
        for pool, members in self.members.items():
            beginnings = (self.beginning(i, t) for i, t in members.tolist())
            first = next(beginnings)
            if all(each == first for each in beginnings):
                common[pool] = first
        return common

    def own(self, i: int) -> list[tuple[int, Sequence[int]]]:
        """For the pool of each position: how many copies of the prompt it holds, itself included, and which tokens."""
        original, length = int(self.original[i]), self.lengths[i]
        copies = self._copies[original] if self.in_small_group[i] else self._copies[original, self.items[i].group]
        return [(copies, range(1, length) if pool == REST else [t]) for t, pool in enumerate(self.of(i))]

    @cached_property
    def _copies(self) -> Counter[Hashable]:
        """How often each prompt stands in the whole set, and in each group."""
        originals = self.original.tolist()
        return Counter([*originals, *zip(originals, (item.group for item in self.items), strict=True)])

    def donors(self, i: int, seed: int) -> list[tuple[int, int]]:
        """The (prompt, position) behind each position: one other prompt, as far as that one reaches.

        Prompts are sorted by their length and template, so those of a pool stand together, in a span.
        """
        pools = [self.members[pool] for pool in self.of(i)]
        spans = [(int(members[0, 0]), int(members[-1, 0]) + 1) for members in pools]
        start, stop = min(span[0] for span in spans), max(span[1] for span in spans)
        # Each prompt of the set has its place in the stream, so those before the first that matters are skipped.
        rng = generator(seed, Stream.DONORS, i)
        cast(np.random.PCG64, rng.bit_generator).advance(start)
        priority = rng.random(stop - start)
        first = {span: self._first_other(i, span[0], priority[span[0] - start : span[1] - start]) for span in {*spans}}
        tie_break = cache(lambda: generator(seed, Stream.DONOR_TIES, i))
        donors = []
        for members, span in zip(pools, spans, strict=True):
            # Where nothing but the prompt's copies is to be had, any of their tokens will do.
            if (donor := first[span]) is not None:
                members = members[bisect_left(members[:, 0], donor) : bisect_right(members[:, 0], donor)]
            donors.append(tuple((members[0] if len(members) == 1 else tie_break().choice(members)).tolist()))
        return donors

    def _first_other(self, i: int, start: int, priority: Float[np.ndarray, " prompt"]) -> int | None:
        """Among the prompts from `start` on, that of the highest priority which is no copy of this one."""
        if self.original[best := start + int(priority.argmax())] != self.original[i]:
            return best
        others = self.original[start : start + len(priority)] != self.original[i]
        return start + int(np.where(others, priority, -1).argmax()) if others.any() else None
