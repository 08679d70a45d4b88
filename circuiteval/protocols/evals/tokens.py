"""The tokens of a fact's prompt and answer, and of a question as the model expects to be asked."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date

from circuiteval.core import InputError, shown
from circuiteval.models import Tokenizer
from circuiteval.prompts import Tokens
from circuiteval.protocols.evals.phrases import Span

# Some chat templates write today's date into the prompt, and the replies would change from day to day.
TEMPLATE_DATE = date(2024, 7, 26)
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
OPENING = re.compile(r"""(?:[\s(\[“‘$£/-]|(?:^|\s)["'])\Z""")


def prompt_tokens(tokenizer: Tokenizer, prompt: str, room: int) -> Tokens:
    """`room` is how many tokens must fit after it."""
    return _fitting(tokenizer, tokenizer.encode(prompt), prompt, room)


def answer_tokens(tokenizer: Tokenizer, prompt: str, answer: str) -> Tokens:
    """The answer as it follows the prompt: after a space, where running text would have one."""
    unspaced = OPENING.search(prompt) or unicodedata.east_asian_width(prompt[-1]) in "WF"
    before, whole = tokenizer.encode(prompt), tokenizer.encode(prompt + ("" if unspaced else " ") + answer)
    if whole[: len(before)] != before or len(whole) == len(before):
        raise InputError(
            f"The answer {shown(answer)} shares a token with the end of the prompt {shown(prompt)}. "
            "End the prompt at the end of a word."
        )
    return _fitting(tokenizer, whole, prompt, 0)[len(before) :]


def question_tokens(tokenizer: Tokenizer, question: str, room: int) -> Tokens:
    """A chat template alone decides what comes first, so BOS is never doubled."""
    if not has_chat_template(tokenizer):
        return prompt_tokens(tokenizer, question, room)
    text = tokenizer.hf.apply_chat_template(
        [{"role": "user", "content": question}],
        tokenize=False,
        add_generation_prompt=True,
        chat_template=TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), tokenizer.hf.get_chat_template()),
    )
    return _fitting(tokenizer, tokenizer.pieces(text), question, room)


def has_chat_template(tokenizer: Tokenizer) -> bool:
    return bool(getattr(tokenizer.hf, "chat_template", None))


def tokens_in(tokenizer: Tokenizer, text: str, spans: Sequence[Span]) -> tuple[int, ...]:
    """The indices, in `encode(text)`, of the tokens that hold any character of the spans."""
    held = tokenizer.spans(text)
    return tuple(i for i, (first, last) in enumerate(held) if any(first < end and last > start for start, end in spans))


def _fitting(tokenizer: Tokenizer, tokens: Tokens, text: str, room: int) -> Tokens:
    if len(tokens) + room > tokenizer.n_ctx:
        raise InputError(
            f"{shown(text)} needs {len(tokens) + room} tokens with what follows it, but the model reads "
            f"{tokenizer.n_ctx}. Shorten it, or lower max_tokens if it is a question."
        )
    return tokens
