"""The model's replies to questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from circuiteval.engine import analyses
from circuiteval.protocols import RunContext
from circuiteval.protocols.evals.chat import has_chat_template
from circuiteval.protocols.evals.datasets import read_phrases, source_of
from circuiteval.protocols.evals.phrases import Phrases, sentence_spans
from circuiteval.protocols.evals.tokens import question_tokens

OPENING_SENTENCES = 2


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int
    cut_off: bool


def replies_to(context: RunContext, questions: Sequence[str], limit: int) -> list[Reply]:
    tokenizer = context.tokenizer
    written = analyses.generation.generate(
        context.engine, [question_tokens(tokenizer, question, limit) for question in questions], limit
    )
    texts = [
        tokenizer.decode(*each.said) if has_chat_template(tokenizer) else tokenizer.text_of(*each.said)
        for each in written
    ]
    return [Reply(text, len(each.said), not each.finished) for text, each in zip(texts, written, strict=True)]


def hedge_phrases(path: str | None) -> Phrases:
    return read_phrases(source_of(path, "hedges.csv"))


@cache
def refusal_phrases() -> Phrases:
    return read_phrases(source_of(None, "refusals.csv"))


def refuses(reply: str) -> bool:
    """Whether it opens with a refusal."""
    return any(refusal_phrases().spans(reply[start:end]) for start, end in sentence_spans(reply)[:OPENING_SENTENCES])
