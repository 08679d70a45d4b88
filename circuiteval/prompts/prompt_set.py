"""A set of tokenised prompts, as the engine takes them."""

from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np

from circuiteval.core import Note, digest
from circuiteval.core.positions import names_in
from circuiteval.core.seeds import Stream, generator
from circuiteval.prompts.tokenized import TokenizedPrompt
from circuiteval.stats import Sample

MIN_GROUP = 5  # a mean over fewer prompts ablates too little, and flatters every circuit


class PromptSet:
    """Items in an order fixed by their contents, so that a file's row order can't change a result."""

    def __init__(
        self, items: Iterable[TokenizedPrompt], notes: Iterable[Note] = (), faults: Iterable[str] = ()
    ) -> None:
        self.items = tuple(sorted(items, key=lambda item: item.content))
        self.notes = tuple(notes)  # what was repaired or dropped on the way
        self.faults = tuple(faults)  # why each dropped row was invalid, in the order of the rows

    def __len__(self) -> int:
        return len(self.items)

    @property
    def dropped(self) -> int:
        return len(self.faults)

    @property
    def dropped_because(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.faults))

    @cached_property
    def digest(self) -> str:
        return digest([item.content for item in self.items])

    @cached_property
    def sample(self) -> Sample:
        """The prompts as statistics sees them. Keys are of the text, so that they pair runs of different models.

        The phrasings of one fact share a key, since they are no independent draws.
        """
        keys: dict[Hashable, str] = {}
        for item in self.items:
            prompt = item.prompt
            key = digest(prompt.fact or [prompt.text, prompt.answer, prompt.wrong])
            keys.setdefault(item.question, key)
        return Sample(
            np.array([keys[item.question] for item in self.items]),
            np.array([item.prompt.frame for item in self.items], dtype=object),
        )

    @property
    def has_counterfactuals(self) -> bool:
        return all(item.counterfactual is not None for item in self.items)

    def only(self, indices: Iterable[int]) -> "PromptSet":
        return PromptSet((self.items[i] for i in indices), self.notes, self.faults)

    def count_in(self, fingerprints: frozenset[str]) -> int:
        return sum(item.prompt.fingerprint in fingerprints for item in self.items) if fingerprints else 0

    def without(self, fingerprints: frozenset[str]) -> "PromptSet":
        """Leave out the prompts with these fingerprints, and all other phrasings of their facts."""
        prompts = [item.prompt for item in self.items]
        facts = {prompt.fact for prompt in prompts if prompt.fact and prompt.fingerprint in fingerprints}
        return self.only(
            i for i, prompt in enumerate(prompts) if prompt.fingerprint not in fingerprints and prompt.fact not in facts
        )

    def require(self, positions: Iterable[str]) -> None:
        """Refuse the first row that lacks one of the positions. Some row must have each name in an `OTHER(...)`."""
        items = sorted(self.items, key=lambda item: item.prompt.row)
        for position in positions:
            for item in items:
                item.indices_of(position)
            for name in names_in(position):
                if items and not any(item.has(name) for item in items):
                    items[0].index_of(name)  # which refuses it, and says why

    def stratified(self, n: int, seed: int) -> np.ndarray:
        """Draw the sorted indices of `n` prompts, with each template and difficulty in proportion."""
        if n >= len(self):
            return np.arange(len(self))
        rng = generator(seed, Stream.PROMPT_SUBSET)
        strata = [(item.prompt.difficulty or "", item.prompt.template) for item in self.items]
        order = np.array(sorted(rng.permutation(len(self)), key=strata.__getitem__))
        return np.sort(order[((np.arange(n) + rng.random()) * len(self) / n).astype(int)])
