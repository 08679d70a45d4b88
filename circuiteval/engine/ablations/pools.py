"""Which reference tokens each ablated value is a mean of, or is drawn from. Such a set of tokens is a pool.

1. A prompt's reference is its counterfactual, or the prompt itself. Its group has its template and length.
   Positions are always the prompt's: a counterfactual of another length is read through its alignment.
2. In a group of five distinct prompts or more, a position's pool is that position in the group's references.
3. A smaller group would ablate too little, so its prompts draw on peers: the references of their template, or of the
   whole set if the template has under five. Each peer is aligned to the prompt's own reference.
4. A mean takes at most `MOST_PEERS` of them, spread evenly over the lengths, and a donor is any one of them.
5. For an answer of several tokens, the reference goes on with all but its last. The pool of the j-th position after the
   prompt is that position in the group's continued references, or the whole set's if fewer than five get that far.
6. A long beginning that all prompts share, and all references too, has the same values in each. It needs no pools.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Int

from circuiteval.core.seeds import Stream, generator
from circuiteval.prompts import MIN_GROUP, PromptSet, TokenizedPrompt, Tokens
from circuiteval.prompts.alignment import align_peer
from circuiteval.prompts.tokenized import common_beginning

EVERY = ("every",)
LAST = ("last",)
WHOLE_SET = ("whole set",)
LATER = "after the prompt"
MOST_PEERS = 16  # keeps the time linear in the prompts
LONG_BEGINNING = 16  # tokens. A shorter one isn't worth a run of its own

Step = tuple[int, Tokens]  # a prompt, and the tokens that are forced after it


def scopes_of(item: TokenizedPrompt) -> tuple[Hashable, ...]:
    """Return the sets that a prompt belongs to, from the narrowest: its group, its template and the whole set."""
    return item.group, item.prompt.template, WHOLE_SET


class Pools:
    """A prompt set's pools. With `clean` the prompts are their own reference. `only` is one pool for all positions."""

    def __init__(self, prompts: PromptSet, clean: bool, only: Hashable = None) -> None:
        self.items = prompts.items
        self.clean = clean
        self.only = only
        self.sources = [item.tokens if clean else item.counterfactual or () for item in self.items]
        self.lengths = [len(item.tokens) for item in self.items]
        # Copies of one prompt count once: they would ablate as little as that prompt alone.
        first: dict[Hashable, int] = {}
        keys = zip((item.tokens for item in self.items), self.sources, strict=True)
        self.original = np.array([first.setdefault(key, i) for i, key in enumerate(keys)])
        self._distinct: dict[Hashable, dict[int, None]] = defaultdict(dict)
        for item, original in zip(self.items, self.original.tolist(), strict=True):
            for scope in scopes_of(item):
                self._distinct[scope][original] = None
        self.in_small_group = np.array(
            [not only and len(self._distinct[item.group]) < MIN_GROUP for item in self.items]
        )
        self._copies = Counter(zip(self.original.tolist(), (item.group for item in self.items), strict=True))
        self._peers: dict[Hashable, list[int]] = {}

    @cached_property
    def shared(self) -> int:
        """The length of a long beginning in which no prompt differs from another, nor its reference. 0 if none."""
        first = self.items[0]
        length = min(*self.lengths, *map(len, self.sources)) - 1  # Each keeps a token of its own.
        for i, item in enumerate(self.items):
            if length < LONG_BEGINNING:
                break
            aligned = tuple(self.reads(i)), tuple(range(length))
            pairs = (item.tokens, first.tokens), (self.sources[i], self.sources[0]), aligned
            moved = item.positions.items() ^ first.positions.items()
            length = min(length, *(len(common_beginning(pair)) for pair in pairs), *(index for _, index in moved))
        return length if length >= LONG_BEGINNING else 0

    @property
    def first_pooled(self) -> int:
        """The first position that has a pool."""
        return 0 if self.only else self.shared

    def reads(self, i: int) -> Sequence[int]:
        """Return, for each position of a prompt, the one that stands for it in the prompt's reference."""
        return range(self.lengths[i]) if self.clean else self.items[i].alignment

    def scope(self, i: int) -> Hashable:
        """Return the narrowest of a prompt's sets that is large enough to ablate it with."""
        group, template, _ = scopes_of(self.items[i])
        if not self.in_small_group[i]:
            return group
        return template if len(self._peers_in(template, i)) >= MIN_GROUP else WHOLE_SET

    def of(self, i: int) -> list[Hashable]:
        """Return the pool of each position from `first_pooled` on, for a prompt that isn't in a small group."""
        return [self.only or (self.items[i].group, t) for t in range(self.first_pooled, self.lengths[i])]

    @cached_property
    def members(self) -> dict[Hashable, Int[np.ndarray, "member 2"]]:
        """The (prompt, position) pairs in each pool."""
        members = defaultdict(list)
        for i in np.flatnonzero(~self.in_small_group).tolist():
            for t, pool in enumerate(self.of(i), self.first_pooled):
                if pool != LAST or t == self.lengths[i] - 1:
                    members[pool].append((i, t))
        return {pool: np.array(pairs) for pool, pairs in members.items()}

    @cached_property
    def common_beginning(self) -> dict[Hashable, Tokens]:
        """For the pools whose members have all read the same tokens: those tokens."""
        common = {}
        for pool, members in self.members.items():
            beginnings = (self.sources[i][: self.reads(i)[t] + 1] for i, t in members.tolist())
            first = next(beginnings)
            if all(each == first for each in beginnings):
                common[pool] = first
        return common

    def continued(self, i: int) -> list[Tokens]:
        """Return a prompt's reference with each of the prompt's continuations."""
        return [self.sources[i] + continuation for continuation in self.items[i].continuations]

    @cached_property
    def later_members(self) -> dict[Hashable, list[Step]]:
        """The pools of the positions after the prompts. Each answer and wrong answer that gets there is a member."""
        members: dict[Hashable, list[Step]] = defaultdict(list)
        for i, item in enumerate(() if self.only else self.items):
            for answer in item.answers + item.wrongs:
                for j in range(1, len(answer)):
                    members[LATER, item.group, j].append((i, answer[:j]))
                    members[LATER, WHOLE_SET, j].append((i, answer[:j]))
        return dict(members)

    def later_pool(self, i: int, j: int, leave_own_out: bool) -> Hashable | None:
        """Return the pool of the j-th position after a prompt. None if it goes on with its last position's value."""
        if self.only:
            return None
        for pool, fewest in (((LATER, self.items[i].group, j), MIN_GROUP), ((LATER, WHOLE_SET, j), 1)):
            distinct, by_original = self._later_references[pool]
            if distinct >= fewest and not (leave_own_out and len(by_original) == 1):
                return pool
        return None

    def own_members(self, i: int, pool: Hashable) -> list[Step]:
        """Return the members of a later pool that come from a prompt or its copies."""
        return self._later_references[pool][1][int(self.original[i])]

    @cached_property
    def _later_references(self) -> dict[Hashable, tuple[int, dict[int, list[Step]]]]:
        """For each later pool, how many distinct references it has, and its members by the prompt that they copy."""
        found = {}
        for pool, members in self.later_members.items():
            by_original = defaultdict(list)
            for i, forced in members:
                by_original[int(self.original[i])].append((i, forced))
            found[pool] = len({(self.original[i], forced) for i, forced in members}), dict(by_original)
        return found

    def copies_of(self, i: int) -> int:
        """Count how often a prompt stands in its group."""
        return self._copies[int(self.original[i]), self.items[i].group]

    def panel(self, i: int) -> tuple[int, ...]:
        """Return the peers whose mean a prompt in a small group takes. All of its scope share them."""
        peers = self._peers_in(self.scope(i), i)
        size = min(len(peers), MOST_PEERS)
        return tuple(peers[(2 * k + 1) * len(peers) // (2 * size)] for k in range(size))

    def reads_in(self, i: int, peer: int) -> list[int]:
        """Return, for each position of a prompt, the one that stands for it in a peer's reference."""
        aligned = align_peer(self.sources[i], self.sources[peer])
        return [aligned[position] for position in self.reads(i)]

    def _peers_in(self, scope: Hashable, i: int) -> list[int]:
        # A first token's activations are unlike any other's, so a text of one token can't stand in for a longer one.
        shortest = min(len(self.sources[i]), 2)
        if (scope, shortest) not in self._peers:
            self._peers[scope, shortest] = [j for j in self._distinct[scope] if len(self.sources[j]) >= shortest]
        return self._peers[scope, shortest]

    def donor(self, i: int, seed: int) -> tuple[int, Sequence[int]]:
        """Draw another prompt, and return it with the positions in its reference that stand for this one's."""
        rng = generator(seed, Stream.DONORS, i)
        if self.in_small_group[i]:
            peers = self._peers_in(self.scope(i), i)
            drawn = (peers[k] for k in rng.choice(len(peers), 2, replace=False))
            donor = next(j for j in drawn if j != self.original[i])
            return donor, self.reads_in(i, donor)
        # Draw among the group's other prompts, and step over this one's copies.
        members = self._by_original[self.items[i].group]
        first_copy = bisect_left(members, self.original[i], key=self.original.__getitem__)
        place = int(rng.integers(len(members) - self.copies_of(i)))
        donor = members[place if place < first_copy else place + self.copies_of(i)]
        return donor, self.reads(donor)

    @cached_property
    def _by_original(self) -> dict[Hashable, list[int]]:
        """Each group's prompts, with the copies of one prompt side by side."""
        groups = defaultdict(list)
        for i in np.argsort(self.original, kind="stable").tolist():
            groups[self.items[i].group].append(i)
        return groups
