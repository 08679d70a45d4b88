"""Texts with slots, and what they say once words are chosen."""

from collections.abc import Mapping
from dataclasses import dataclass

WORD = ""  # the one field of an entry that is a plain word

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
    def list_name(self) -> str:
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
