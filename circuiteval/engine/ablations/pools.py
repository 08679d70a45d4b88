"""Which reference tokens each ablated value is a mean of, or is drawn from. Such a set of tokens is a pool.

1. A prompt's reference is its counterfactual, or the prompt itself. Its group has its template and length.
   Positions are always the prompt's: a counterfactual of another length is read through its alignment.
2. In a group of five distinct prompts or more, a position's pool is that position in the group's references.
3. A smaller group would ablate too little, so it draws on the whole set. Its first token takes all first tokens.
   Any other takes the tokens as far from their prompt's end, or all later tokens if fewer than five stand there.
4. A prompt's donors are the members of its pools that come first in a random order of the other prompts.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cached_property

import numpy as np
from jaxtyping import Int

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

    def donors(self, i: int, seed: int) -> list[tuple[int, int]]:
        """The (prompt, position) behind each position: one other prompt, as far as that one reaches."""
        priority = generator(seed, Stream.DONORS, i).random(len(self.items))
        priority[self.original == self.original[i]] = -1
        tie_break = generator(seed, Stream.DONOR_TIES, i)
        donors = []
        for pool in self.of(i):
            members = self.members[pool]
            ranks = priority[members[:, 0]]
            donors.append(tuple(tie_break.choice(members[ranks == ranks.max()]).tolist()))
        return donors
