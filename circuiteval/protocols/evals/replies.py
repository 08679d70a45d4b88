"""Having the model reply to questions, and reading its replies: thinking, refusals, hedges and points."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from pydantic import Field

from circuiteval.core import Schema
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.schema import UserPath
from circuiteval.engine import analyses
from circuiteval.facts import ChatArguments, Question, has_chat_template, source_of
from circuiteval.facts.datasets import read_phrases
from circuiteval.facts.phrases import Phrases, Point, sentences_of
from circuiteval.facts.tokens import THINKING_TAGS, check_chat_arguments, question_tokens, unclosed_thinking
from circuiteval.models import Tokenizer
from circuiteval.prompts import Tokens
from circuiteval.protocols import RunContext

OPENING_SENTENCES = 2
STATUSES = ("answered", "hedged", "avoided", "unreached")  # of a point, the best first


class ReplySettings(Schema):
    hedges: UserPath | None
    chat_args: ChatArguments
    max_tokens: int = Field(ge=1, le=HIGHEST_CAP)

    def read_hedges(self) -> Phrases:
        return read_phrases(source_of(self.hedges, "hedges.csv"))


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int
    cut_off: bool
    thinking: int = 0  # how many tokens of thinking came first. They are no part of the reply


def check_questions(tokenizer: Tokenizer, settings: ReplySettings, questions: Sequence[Question]) -> None:
    """Refuse bad hedges, bad chat arguments, and any question that is too long for the model with its reply."""
    settings.read_hedges()
    check_chat_arguments(tokenizer, settings.chat_args)
    for each in questions:
        room = settings.max_tokens if each.reply is None else len(tokenizer.pieces(each.reply))
        question_tokens(tokenizer, each.text, room, settings.chat_args)


def replies_to(context: RunContext, questions: Sequence[str], settings: ReplySettings) -> list[Reply]:
    asked = [question_tokens(context.tokenizer, text, settings.max_tokens, settings.chat_args) for text in questions]
    written = analyses.generation.generate(context.engine, asked, settings.max_tokens)
    return [_without_thinking(context.tokenizer, *each) for each in zip(asked, written, strict=True)]


def _without_thinking(tokenizer: Tokenizer, asked: Tokens, written: "analyses.generation.Continuation") -> Reply:
    said = written.said
    decode = tokenizer.decode if has_chat_template(tokenizer) else tokenizer.text_of
    text = decode(*said)
    tags = (close for opening, close in THINKING_TAGS.items() if text.lstrip().startswith(opening) or close in text)
    if not (closing := next(tags, None) or unclosed_thinking(tokenizer.decode(*asked))):
        return Reply(text, len(said), not written.finished)
    reply = text.partition(closing)[2].lstrip()
    thinking = bisect_right(range(1, len(said) + 1), len(text) - len(reply), key=lambda n: len(decode(*said[:n])))
    return Reply(reply, len(said) - thinking, not written.finished, thinking)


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
