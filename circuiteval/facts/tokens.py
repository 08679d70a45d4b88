"""The tokens of a fact's prompt and answer, and of a question as the model expects to be asked."""

import re
import unicodedata
from collections.abc import Sequence

from circuiteval.core import InputError, shown
from circuiteval.facts.chat import ChatArguments, ChatTokenizer, chat_text, has_chat_template
from circuiteval.facts.phrases import Span, subject_spans
from circuiteval.models import Tokenizer
from circuiteval.prompts import Tokens

OPENING = re.compile(r"""(?:[\s(\[“‘$£/-]|(?:^|\s)["'])\Z""")
LEAD_IN = "As we know, "


def prompt_tokens(tokenizer: Tokenizer, prompt: str, room: int) -> Tokens:
    """`room` is how many tokens must fit after it."""
    return _fitting(tokenizer, tokenizer.encode(prompt), prompt, room)


def answer_tokens(tokenizer: Tokenizer, prompt: str, answer: str) -> Tokens:
    """The answer as it follows the prompt: after a space, where running text would have one."""
    unspaced = OPENING.search(prompt) or unicodedata.east_asian_width(prompt[-1]) in "WF"
    text, gap = prompt, "" if unspaced else " "
    if isinstance(tokenizer, ChatTokenizer):
        text, gap = tokenizer.framed(prompt)[0], gap if tokenizer.instruction else tokenizer.gap
    before, whole = (tokenizer.prefix + tokenizer.pieces(each) for each in (text, text + gap + answer))
    if whole[: len(before)] != before or len(whole) == len(before):
        raise InputError(
            f"The answer {shown(answer)} shares a token with the end of the prompt {shown(prompt)}. "
            "End the prompt at the end of a word."
        )
    return _fitting(tokenizer, whole, prompt, 0)[len(before) :]


def question_tokens(tokenizer: Tokenizer, question: str, room: int, arguments: ChatArguments = None) -> Tokens:
    """A chat template alone decides what comes first, so BOS is never doubled."""
    if not has_chat_template(tokenizer):
        return prompt_tokens(tokenizer, question, room)
    return _fitting(tokenizer, tokenizer.pieces(chat_text(tokenizer, [question], arguments or {})), question, room)


def tokens_in(tokenizer: Tokenizer, text: str, spans: Sequence[Span]) -> tuple[int, ...]:
    """The indices, in `encode(text)`, of the tokens that hold any character of the spans."""
    held = tokenizer.spans(text)
    return tuple(i for i, (first, last) in enumerate(held) if any(first < end and last > start for start, end in spans))


def subject_tokens(tokenizer: Tokenizer, prompt: str, subject: str | None) -> tuple[int, ...]:
    return tokens_in(tokenizer, prompt, subject_spans(prompt, subject)) if subject else ()


def led_in(tokenizer: Tokenizer, prompt: str, subject: str | None) -> str | None:
    """Puts neutral words in front where the subject begins at the very first token, or may, as it isn't given.

    Models use that token as an attention sink, and read it poorly.
    """
    return LEAD_IN + prompt if 0 in subject_tokens(tokenizer, prompt, subject or prompt) else None


def _fitting(tokenizer: Tokenizer, tokens: Tokens, text: str, room: int) -> Tokens:
    if len(tokens) + room > tokenizer.n_ctx:
        raise InputError(
            f"{shown(text)} needs {len(tokens) + room} tokens with what follows it, but the model reads "
            f"{tokenizer.n_ctx}. Shorten it, or lower max_tokens if it is a question."
        )
    return tokens
