"""Tokenising facts and questions, and checking that they fit the model."""

import re
import unicodedata
from collections.abc import Sequence

from circuiteval.core import InputError, located, shown
from circuiteval.facts.chat import ChatArguments, ChatTokenizer, chat_text, has_chat_template
from circuiteval.facts.phrases import Span, subject_spans
from circuiteval.facts.records import Fact
from circuiteval.files.tables import file_of
from circuiteval.models import Tokenizer
from circuiteval.prompts import Tokens

UNSPACED_END = re.compile(r"""(?:[\s(\[“‘$£/-]|(?:^|\s)["'])\Z""")  # a prompt's end that no space follows
LEAD_IN = "As we know, "
COMPLETION_TOKENS = 10  # how many the model writes after a fact's prompt


def check_fact(tokenizer: Tokenizer, fact: Fact) -> None:
    """Refuse a fact if one of its phrasings is too long for the model, or shares a token with the answer."""
    for prompt in filter(None, (*fact.templates.values(), fact.anchor)):
        prompt_tokens(tokenizer, with_lead_in(tokenizer, prompt, fact.subject) or prompt, COMPLETION_TOKENS)
        if fact.answer:
            answer_tokens(tokenizer, prompt, fact.answer)


def check_facts(tokenizer: Tokenizer, facts: Sequence[Fact], source: object) -> None:
    """Check each fact, and name its file and row in any error."""
    for fact in facts:
        with located(file_of(source)), located(f"Row {fact.row}"):
            check_fact(tokenizer, fact)


def prompt_tokens(tokenizer: Tokenizer, prompt: str, room: int) -> Tokens:
    """Encode a prompt, and require that `room` more tokens fit after it."""
    return _checked_length(tokenizer, tokenizer.encode(prompt), prompt, room)


def answer_tokens(tokenizer: Tokenizer, prompt: str, answer: str) -> Tokens:
    """Encode the answer as it follows the prompt: after a space, where running text would have one."""
    unspaced = UNSPACED_END.search(prompt) or unicodedata.east_asian_width(prompt[-1]) in "WF"
    text = prompt
    gap = "" if unspaced else " "
    if isinstance(tokenizer, ChatTokenizer):
        text = tokenizer.framed(prompt)[0]
        gap = gap if tokenizer.instruction else tokenizer.gap
    before = tokenizer.prefix + tokenizer.pieces(text)
    whole = tokenizer.prefix + tokenizer.pieces(text + gap + answer)
    if whole[: len(before)] != before or len(whole) == len(before):
        raise InputError(
            f"The answer {shown(answer)} shares a token with the end of the prompt {shown(prompt)}. "
            "End the prompt at the end of a word."
        )
    return _checked_length(tokenizer, whole, prompt, 0)[len(before) :]


def question_tokens(tokenizer: Tokenizer, question: str, room: int, arguments: ChatArguments = None) -> Tokens:
    """Encode a question in the chat template, if the model has one. BOS is then left to the template."""
    if not has_chat_template(tokenizer):
        return prompt_tokens(tokenizer, question, room)
    return _checked_length(
        tokenizer, tokenizer.pieces(chat_text(tokenizer, [question], arguments or {})), question, room
    )


def tokens_in(tokenizer: Tokenizer, text: str, spans: Sequence[Span]) -> tuple[int, ...]:
    """Return the indices, in `encode(text)`, of the tokens that hold any character of the spans."""
    held = tokenizer.spans(text)
    return tuple(i for i, (first, last) in enumerate(held) if any(first < end and last > start for start, end in spans))


def subject_tokens(tokenizer: Tokenizer, prompt: str, subject: str | None) -> tuple[int, ...]:
    return tokens_in(tokenizer, prompt, subject_spans(prompt, subject)) if subject else ()


def with_lead_in(tokenizer: Tokenizer, prompt: str, subject: str | None) -> str | None:
    """Return the prompt behind neutral words if its subject may begin at the first token, and otherwise None.

    Models use that token as an attention sink, and read it poorly. An unknown subject may be any word.
    """
    return LEAD_IN + prompt if 0 in subject_tokens(tokenizer, prompt, subject or prompt) else None


def _checked_length(tokenizer: Tokenizer, tokens: Tokens, text: str, room: int) -> Tokens:
    if len(tokens) + room > tokenizer.n_ctx:
        raise InputError(
            f"{shown(text)} needs {len(tokens) + room} tokens with what follows it, but the model reads "
            f"{tokenizer.n_ctx}. Shorten it, or lower max_tokens if it is a question."
        )
    return tokens
