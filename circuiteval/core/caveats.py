"""What a user should know about the inputs. It is noted where it is found, so no caller can drop it on the way up."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

_caveats: ContextVar[dict[str, None]] = ContextVar("caveats")
_method_notes: ContextVar[dict[str, None]] = ContextVar("method_notes")


@contextmanager
def _gathered(channel: ContextVar[dict[str, None]]) -> Iterator[dict[str, None]]:
    token = channel.set({})
    try:
        yield channel.get()
    finally:
        channel.reset(token)


def gathered_caveats() -> AbstractContextManager[dict[str, None]]:
    """Its keys are all that `note` is given meanwhile, once each and in order."""
    return _gathered(_caveats)


def gathered_method_notes() -> AbstractContextManager[dict[str, None]]:
    """The same for `note_method`."""
    return _gathered(_method_notes)


def note(*caveats: str) -> None:
    """Records what changes the conclusions that a reader should draw from this run."""
    _caveats.get({}).update(dict.fromkeys(caveats))


def note_method(*sentences: str) -> None:
    """Records a fact about the set-up. It goes into the methods, so it is worded for a paper and gives no advice."""
    _method_notes.get({}).update(dict.fromkeys(sentences))
