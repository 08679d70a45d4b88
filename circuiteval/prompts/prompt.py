"""Prompts as text, before any tokenizer has seen them, and what a tokenizer may make of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from circuiteval.core import InputError, digest

LEVELS = ("easy", "medium", "hard")
ALIGN = "prompts.align"
MULTI_TOKEN = "prompts.multi_token"

Scoring = Literal["whole", "first_token"]  # all of an answer, or the first token at which the answers differ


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

    def with_answers(self, change: Callable[[str], str]) -> "Prompt":
        """Apply `change` to each answer and wrong answer that is text."""
        sides = (self.answer, self.wrong)
        answer, wrong = (tuple(change(each) if isinstance(each, str) else each for each in side) for side in sides)
        return replace(self, answer=answer, wrong=wrong)


def fingerprint(text: str) -> str:
    return digest(text)[:10]


@dataclass(frozen=True)
class LengthOptions:
    """Whether longer answers and counterfactuals of another length are taken, and how much of an answer is scored."""

    multi_token: bool = True
    align: bool = True
    scoring: Scoring = "whole"


ANY_LENGTHS = LengthOptions()


@dataclass(eq=False)
class InvalidRow(InputError):
    """A prompt that can't be used under a tokenizer."""

    row: int
    fault: str
    detail: str
    fix: str
    hint: str = ""  # names a setting that would keep it, and is shown if it is dropped

    def __str__(self) -> str:
        return f"{self.fault} in prompt row {self.row}: {self.detail}. {self.fix}"
