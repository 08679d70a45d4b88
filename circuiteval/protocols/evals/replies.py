"""The model's replies to questions."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from circuiteval.engine import analyses
from circuiteval.facts.chat import THOUGHTS, ChatArguments, has_chat_template, open_thought
from circuiteval.facts.datasets import read_phrases, source_of
from circuiteval.facts.phrases import Phrases, sentence_spans
from circuiteval.facts.tokens import question_tokens
from circuiteval.models import Tokenizer
from circuiteval.prompts import Tokens
from circuiteval.protocols import RunContext

OPENING_SENTENCES = 2


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int
    cut_off: bool
    thinking: int = 0  # the tokens that the model thought first, which are no part of the reply


def replies_to(
    context: RunContext, questions: Sequence[str], limit: int, arguments: ChatArguments = None
) -> list[Reply]:
    asked = [question_tokens(context.tokenizer, question, limit, arguments) for question in questions]
    written = analyses.generation.generate(context.engine, asked, limit)
    return [_reply(context.tokenizer, *each) for each in zip(asked, written, strict=True)]


def _reply(tokenizer: Tokenizer, asked: Tokens, written: "analyses.generation.Continuation") -> Reply:
    said, cut_off = written.said, not written.finished
    decode = tokenizer.decode if has_chat_template(tokenizer) else tokenizer.text_of
    text = decode(*said)
    own = (closing for opening, closing in THOUGHTS.items() if text.lstrip().startswith(opening) or closing in text)
    if not (closing := next(own, None) or open_thought(tokenizer.decode(*asked))):
        return Reply(text, len(said), cut_off)
    reply = text.partition(closing)[2].lstrip()
    thinking = bisect_right(range(1, len(said) + 1), len(text) - len(reply), key=lambda n: len(decode(*said[:n])))
    return Reply(reply, len(said) - thinking, cut_off, thinking)


def hedge_phrases(path: str | None) -> Phrases:
    return read_phrases(source_of(path, "hedges.csv"))


@cache
def refusal_phrases() -> Phrases:
    return read_phrases(source_of(None, "refusals.csv"))


def refuses(reply: str) -> bool:
    """Whether it opens with a refusal."""
    return any(refusal_phrases().spans(reply[start:end]) for start, end in sentence_spans(reply)[:OPENING_SENTENCES])
