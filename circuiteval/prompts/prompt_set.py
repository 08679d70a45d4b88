"""Tokenised prompts, as the engine takes them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from circuiteval.core import InputError, Note, digest
from circuiteval.core.seeds import Stream, generator
from circuiteval.prompts.alignment import align
from circuiteval.prompts.prompt import Prompt
from circuiteval.stats import Sample

END = "END"
MIN_GROUP = 5  # a mean over fewer prompts ablates too little, and flatters every circuit

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class TokenizedPrompt:
    """One prompt under one tokenizer."""

    prompt: Prompt
    tokens: Tokens
    answer: Tokens
    wrong: Tokens
    counterfactual: Tokens | None
    positions: Mapping[str, int]  # name to token index
    shared: Tokens = ()  # what the answers begin with. It ends `tokens` and `counterfactual`, and isn't in the text
    multi_token: bool = False  # whether an answer had more tokens than the one that is scored

    @property
    def needs_alignment(self) -> bool:
        return self.counterfactual is not None and len(self.counterfactual) != len(self.tokens)

    @cached_property
    def alignment(self) -> tuple[int, ...]:
        """The position of the counterfactual that each position reads."""
        return align(self.tokens, self.counterfactual or self.tokens)

    @property
    def group(self) -> tuple[int, str]:
        return len(self.tokens), self.prompt.template

    @property
    def content(self) -> tuple[object, ...]:
        """All that a result can depend on."""
        places = sorted(self.positions.items())
        level = self.prompt.difficulty or ""
        return self.group, self.tokens, self.counterfactual or (), self.answer, self.wrong, places, level

    def index_of(self, position: str) -> int:
        """Return the token index of a position such as `S2`, `S1+1` or `END-1`."""
        known = {**self.positions, END: len(self.tokens) - 1}
        moved = None if position in known else re.fullmatch(r"(.+?)\s*([+-]\d+)", position)
        name, shift = (moved[1], int(moved[2])) if moved else (position, 0)
        if name not in known:
            raise InputError(
                f"The circuit needs the position {name!r}, which prompt row {self.prompt.row} lacks (it has "
                f"{', '.join(known)}). Add it to the prompts' positions, or set circuit.positions=false."
            )
        if not 0 <= known[name] + shift < len(self.tokens):
            raise InputError(
                f"The position {position!r} lies outside prompt row {self.prompt.row}. "
                "Correct it in the circuit, or set circuit.positions=false."
            )
        return known[name] + shift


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
        keys: dict[tuple[Tokens, ...], str] = {}
        for item in self.items:
            prompt = item.prompt
            key = digest(prompt.fact or [prompt.text, prompt.answer, prompt.wrong])
            keys.setdefault((item.tokens, item.answer, item.wrong), key)
        return Sample(
            np.array([keys[item.tokens, item.answer, item.wrong] for item in self.items]),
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
        """Refuse the first row that lacks one of the positions."""
        for position in positions:
            for item in sorted(self.items, key=lambda item: item.prompt.row):
                item.index_of(position)

    def stratified(self, n: int, seed: int) -> np.ndarray:
        """Draw the sorted indices of `n` prompts, with each template and difficulty in proportion."""
        if n >= len(self):
            return np.arange(len(self))
        rng = generator(seed, Stream.PROMPT_SUBSET)
        strata = [(item.prompt.difficulty or "", item.prompt.template) for item in self.items]
        order = np.array(sorted(rng.permutation(len(self)), key=strata.__getitem__))
        return np.sort(order[((np.arange(n) + rng.random()) * len(self) / n).astype(int)])
