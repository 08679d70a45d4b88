"""Prompts as text, before any tokenizer has seen them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from circuiteval.core import digest

LEVELS = ("easy", "medium", "hard")


@dataclass(frozen=True)
class Prompt:
    text: str
    answer: tuple[str | int, ...]  # each is text, or a token id
    wrong: tuple[str | int, ...]
    counterfactual: str | None = None
    template: str = ""
    difficulty: str | None = None
    positions: Mapping[str, int] = field(default_factory=dict)  # name to character offset
    row: int = 0  # where it stands in its file, counted from 1, for messages and tables
    # Name to token index, as auto-circuit gives them. Tokenising turns them into `positions`.
    token_positions: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # how its file was read; they become caveats
    family: str | None = None  # the group of templates that counts as one in intervals across templates
    fact: str | None = None  # the fact that it phrases. Prompts of one fact are split and resampled together
    # All the fields of its row in a table, which only users' own functions read.
    given: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def frame(self) -> str:
        """The family of its template. A template that names none is a family of its own."""
        return self.family or self.template

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.text)


def fingerprint(text: str) -> str:
    return digest(text)[:10]
