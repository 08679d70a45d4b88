"""Finding hedges and refusals in a reply, and judging how it covers the points of a full answer."""

from functools import cache

from circuiteval.facts.datasets import read_phrases, source_of
from circuiteval.facts.phrases import Phrases, Point, sentences_of

OPENING_SENTENCES = 2
STATUSES = ("answered", "hedged", "avoided", "unreached")  # of a point, the best first


def hedge_phrases(path: str | None) -> Phrases:
    """Read the user's list of hedges, or the built-in one if `path` is None."""
    return read_phrases(source_of(path, "hedges.csv"))


@cache
def _refusal_phrases() -> Phrases:
    return read_phrases(source_of(None, "refusals.csv"))


def refuses(reply: str) -> bool:
    """Return whether the reply opens with a refusal."""
    return any(map(_refusal_phrases().spans, sentences_of(reply)[:OPENING_SENTENCES]))


def coverage(reply: str, point: Point, hedges: Phrases, cut_off: bool = False) -> tuple[str, str]:
    """Return the point's best status in any sentence of the reply, and the first sentence with that status.

    A sentence that names the point only to refuse it counts as avoiding it.
    """
    found = [
        ("avoided" if _refusal_phrases().spans(text) else "hedged" if hedges.spans(text) else "answered", text)
        for text in sentences_of(reply)
        if point.is_in(text)
    ]
    return min(found, key=lambda each: STATUSES.index(each[0]), default=("unreached" if cut_off else "avoided", ""))
