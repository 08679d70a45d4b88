"""One channel for what a reader must know about a run. A note is made where its cause is found, so none gets lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Literal

NoteKind = Literal["caveat", "set_aside", "method"]


@dataclass(frozen=True)
class Note:
    """A caveat, a caveat about rows that were set aside, or a fact for the methods."""

    text: str
    kind: NoteKind = "caveat"
    summary: str | None = None  # of a `set_aside` note: the sentence that the methods tell

    @classmethod
    def set_aside(cls, text: str, summary: str | None = None) -> "Note":
        """Return the note that `note_set_aside` makes, for a value that carries its notes until it is used."""
        return cls(text, "set_aside", summary or text)

    def prefixed(self, prefix: str) -> "Note":
        """Return the note with `prefix` before its text and its summary."""
        return replace(self, text=prefix + self.text, summary=self.summary and prefix + self.summary)


class Notes:
    """The notes that were made inside a `gathered_notes` block, once each and in order."""

    def __init__(self) -> None:
        self._notes: dict[Note, None] = {}

    def __iter__(self) -> Iterator[Note]:
        return iter(self._notes)

    def add(self, note: Note) -> None:
        self._notes[note] = None

    @property
    def caveats(self) -> list[str]:
        """The texts of the caveats, those about rows that were set aside among them."""
        return [each.text for each in self if each.kind != "method"]

    @property
    def methods(self) -> list[str]:
        """The sentences for the methods: facts about the set-up, and summaries of what was set aside."""
        return [each.summary or each.text for each in self if each.kind != "caveat"]


_channel: ContextVar[Notes] = ContextVar("notes")


@contextmanager
def gathered_notes() -> Iterator[Notes]:
    """Gather the notes that are made inside the block. An enclosing block doesn't see them."""
    notes = Notes()
    token = _channel.set(notes)
    try:
        yield notes
    finally:
        _channel.reset(token)


def note(*caveats: str | Note) -> None:
    """Record caveats, which change the conclusions that a reader should draw. A `Note` keeps its own kind."""
    notes = _channel.get(Notes())
    for each in caveats:
        notes.add(Note(each) if isinstance(each, str) else each)


def note_set_aside(text: str, summary: str | None = None) -> None:
    """Record a caveat about rows that were left out, which the methods tell too.

    `summary` is the sentence for the methods, where `text` has examples or advice that don't belong in a paper.
    """
    note(Note.set_aside(text, summary))


def note_method(*sentences: str) -> None:
    """Record facts about the set-up. They go into the methods, so they are worded for a paper and give no advice."""
    note(*(Note(sentence, "method") for sentence in sentences))
