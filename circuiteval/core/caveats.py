"""What a user should know about the inputs. It is noted where it is found, so no caller can drop it on the way up."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_gathered: ContextVar[dict[str, None]] = ContextVar("caveats")


@contextmanager
def gathered_caveats() -> Iterator[dict[str, None]]:
    """Its keys are all that is noted meanwhile, once each and in order."""
    token = _gathered.set({})
    try:
        yield _gathered.get()
    finally:
        _gathered.reset(token)


def note(*caveats: str) -> None:
    _gathered.get({}).update(dict.fromkeys(caveats))
