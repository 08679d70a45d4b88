"""Texts with slots, and what they say once words are chosen."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from circuiteval.core import InputError

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
WORD = ""  # the one field of an entry that is a plain word
_BRACES = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]")
_SLOT = re.compile(rf"\{{({NAME})(?:\.({NAME}))?(?: as ({NAME}))?\}}")
_MARKER = re.compile(rf"\{{@({NAME})\}}")

Entry = Mapping[str, str]  # field to word
Lists = Mapping[str, tuple[Entry, ...]]
Choice = Mapping[str, Entry]  # slot to the entry drawn for it


@dataclass(frozen=True)
class Slot:
    name: str
    field: str = WORD
    position: str = ""


@dataclass(frozen=True)
class Marker:
    """Names the position of the next character, and adds no text."""

    position: str


@dataclass(frozen=True)
class Filled:
    text: str
    spans: tuple[tuple[int, int], ...]  # the characters of each slot, in order
    positions: Mapping[str, int]


@dataclass(frozen=True)
class Text:
    parts: tuple[str | Slot | Marker, ...]

    @property
    def slots(self) -> list[Slot]:
        return [part for part in self.parts if isinstance(part, Slot)]

    @property
    def positions(self) -> list[str]:
        return [part.position for part in self.parts if not isinstance(part, str)]

    def slots_with_lead(self) -> Iterator[tuple[Slot, str]]:
        """Yield each slot with the space before it, if any, which a tokenizer counts as part of the word."""
        lead = ""
        for part in self.parts:
            if isinstance(part, Slot):
                yield part, lead
            if not isinstance(part, Marker):
                lead = " " if isinstance(part, str) and part.endswith(" ") else ""

    def fill(self, choice: Choice) -> Filled:
        text = ""
        spans = []
        positions = {}
        for part in self.parts:
            if isinstance(part, str):
                text += part
                continue
            start = positions[part.position] = len(text)
            if isinstance(part, Slot):
                text += choice[part.name][part.field]
                spans.append((start, len(text)))
        return Filled(text, tuple(spans), positions)


@dataclass(frozen=True)
class Each:
    """An answer set: `text` for every entry of the list that it names, or for those after a slot's entry."""

    text: Text
    after: str | None = None

    @property
    def source(self) -> str:
        return self.text.slots[0].name


Answers = tuple[Text, ...] | Each


def texts_of(answers: Answers) -> tuple[Text, ...]:
    return (answers.text,) if isinstance(answers, Each) else answers


@dataclass(frozen=True)
class Form:
    """One variant of a template."""

    prompt: Text
    counterfactual: Text | None
    answer: Answers
    wrong: Answers
    # A counterfactual that was replaced. Its words are still drawn, so that the prompts stay the same.
    unused: Text | None = None

    @property
    def slots(self) -> list[Slot]:
        """The slots for which a word is drawn. The prompt's come first."""
        listed = [text for side in (self.answer, self.wrong) if isinstance(side, tuple) for text in side]
        texts = [self.prompt, *filter(None, [self.unused, self.counterfactual]), *listed]
        return [slot for text in texts for slot in text.slots]


@dataclass(frozen=True)
class Template:
    """Forms that have their positions in the same order, and so can share their means."""

    name: str
    family: str  # the name as written; the orders of one family are drawn together or not at all
    difficulty: str | None
    forms: tuple[Form, ...]


@dataclass(frozen=True)
class Vocabulary:
    lists: Lists
    list_of: Mapping[str, str]  # slot to list
    distinct: str | None = None  # a field in which the slots of one list must differ too


def expand(source: str, shorthands: Mapping[str, str]) -> str:
    return _BRACES.sub(lambda found: shorthands.get(found[0][1:-1], found[0]), source)


def parse_text(source: str) -> Text:
    parts: list[str | Slot | Marker] = []
    done = 0
    for found in _BRACES.finditer(source):
        parts += [source[done : found.start()], _parse_braces(found[0])]
        done = found.end()
    parts.append(source[done:])
    return Text(tuple(part for part in parts if part != ""))


def _parse_braces(braces: str) -> str | Slot | Marker:
    if braces in ("{{", "}}"):
        return braces[0]
    if slot := _SLOT.fullmatch(braces):
        return Slot(slot[1], slot[2] or WORD, slot[3] or "")
    if marker := _MARKER.fullmatch(braces):
        return Marker(marker[1])
    raise InputError(
        f"Can't read {braces[:40]!r}. Write {{slot}}, {{slot.field}}, {{slot as POSITION}} or "
        "{@POSITION}, and double a brace that is text."
    )


def name_positions(text: Text) -> Text:
    """Name the position of each slot that has no `as` after the slot, numbered from 1 if it repeats."""
    total = Counter(slot.name for slot in text.slots if not slot.position)
    so_far: Counter[str] = Counter()
    parts = []
    for part in text.parts:
        if isinstance(part, Slot) and not part.position:
            so_far[part.name] += 1
            number = so_far[part.name] if total[part.name] > 1 else ""
            part = replace(part, position=f"{part.name}{number}")
        parts.append(part)
    return Text(tuple(parts))
