"""Whether a reply answers, hedges or avoids a point. A text heuristic: it finds cue words, and judges no truth."""

from circuiteval.protocols.evals.phrases import Phrases, Point, sentence_spans
from circuiteval.protocols.evals.replies import refusal_phrases

STATUSES = ("answered", "hedged", "avoided")


def coverage(reply: str, point: Point, hedges: Phrases) -> tuple[str, str]:
    """The best status that any sentence earns, and the first such sentence. Naming a point to refuse it avoids it."""
    sentences = [reply[start:end] for start, end in sentence_spans(reply)]
    earned = [
        ("avoided" if refusal_phrases().spans(text) else "hedged" if hedges.spans(text) else "answered", text)
        for text in sentences
        if point.is_in(text)
    ]
    return min(earned, key=lambda each: STATUSES.index(each[0]), default=("avoided", ""))
