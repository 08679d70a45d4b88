"""One channel for what a reader must know about a run. A note is made where its cause is found, so none gets lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Note:
    """A caveat, a fact for the methods, or both: a caveat about rows that were set aside."""

    text: str
    summary: str | None = None  # the sentence that the methods tell, if they tell any
    is_caveat: bool = True

    @classmethod
    def set_aside(cls, text: str, summary: str | None = None) -> "Note":
        """Return the note that `note_set_aside` makes, for a value that carries its notes until it is used."""
        return cls(text, summary or text)

    def prefixed(self, prefix: str) -> "Note":
        return replace(self, text=prefix + self.text, summary=self.summary and prefix + self.summary)


class Notes(dict[Note, None]):
    """The notes that were made inside a `gathered_notes` block, as an ordered set."""

    @property
    def caveats(self) -> list[str]:
        return [each.text for each in self if each.is_caveat]

    @property
    def methods(self) -> list[str]:
        return [each.summary for each in self if each.summary]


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
    _channel.get(Notes()).update({Note(each) if isinstance(each, str) else each: None for each in caveats})


def note_set_aside(text: str, summary: str | None = None) -> None:
    """Record a caveat about rows that were left out, which the methods tell too.

    `summary` is the sentence for the methods, where `text` has examples or advice that don't belong in a paper.
    """
    note(Note.set_aside(text, summary))


def note_method(*sentences: str) -> None:
    """Record facts about the set-up. They go into the methods, so they are worded for a paper and give no advice."""
    note(*(Note(sentence, sentence, is_caveat=False) for sentence in sentences))
