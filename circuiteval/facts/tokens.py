"""Tokenising facts and questions, plainly or in a model's chat template, and checking that they fit the model."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date
from typing import Annotated

from jinja2 import TemplateError
from pydantic import BeforeValidator

from circuiteval.core import InputError, Schema, located, shown
from circuiteval.core.schema import UserText
from circuiteval.facts.phrases import Span, subject_spans
from circuiteval.facts.records import Fact
from circuiteval.files.tables import file_of
from circuiteval.models import Tokenizer
from circuiteval.prompts import Tokens

UNSPACED_END = re.compile(r"""(?:[\s(\[“‘$£/-]|(?:^|\s)["'])\Z""")  # a prompt's end that no space follows
LEAD_IN = "As we know, "
COMPLETION_TOKENS = 10  # how many the model writes after a fact's prompt
# Some chat templates write today's date into the prompt, and the replies would change from day to day.
TEMPLATE_DATE = date(2024, 7, 26)
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
RESERVED_ARGUMENTS = ("messages", "conversation", "add_generation_prompt", "tokenize", "chat_template")
MARK = "\ue000"  # stands for a message, to find where the template puts it
# The tags that open a model's thinking, each with the tag that closes it.
THINKING_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<|channel|>analysis": "<|channel|>final<|message|>"}

ChatArguments = dict[str, bool | int | float | str] | None


class ChatSettings(Schema):
    chat: bool
    # The user's message, after which the prompt begins the model's reply. If it is empty, the prompt is the message.
    chat_instruction: Annotated[UserText, BeforeValidator(lambda given: "" if given is None else given)]
    chat_args: ChatArguments

    @property
    def chat_settings(self) -> "ChatSettings":
        """The chat settings without a subclass's other fields."""
        return ChatSettings(**self.model_dump(include=set(ChatSettings.model_fields)))

    @property
    def chat_sentence(self) -> str:
        """The sentence on chat for a protocol's methods, with a leading space. It is empty without chat."""
        if not self.chat:
            return ""
        role = "opened the reply to a fixed instruction" if self.chat_instruction else "was the user's message"
        return f" Each prompt {role} in the model's chat template, which alone decided the first token."


class ChatTokenizer(Tokenizer):
    """A tokenizer that puts each prompt into the chat template. It adds no BOS, which is left to the template."""

    def __init__(self, plain: Tokenizer, settings: ChatSettings) -> None:
        super().__init__(plain.hf, False, plain.n_ctx, plain.vocab_size)
        self.instruction = settings.chat_instruction
        self.arguments = settings.chat_args
        if not has_chat_template(plain):
            raise InputError("chat=true, but this model has no chat template. Leave it out, or choose a chat model.")
        check_chat_arguments(plain, self.arguments)
        opened = chat_text(plain, [self.instruction or MARK], self.arguments)
        replied = chat_text(plain, ["a", MARK], self.arguments)
        # A space before the reply belongs to its first token.
        self.gap = " " if opened.endswith(" ") or f" {MARK}" in replied else ""
        self.before = opened.rstrip(" ") + self.gap if self.instruction else opened.partition(MARK)[0]

    def framed(self, prompt: str) -> tuple[str, int]:
        """Return the whole text that the model reads, and the offset of the prompt in it."""
        if self.instruction:
            return self.before + prompt, len(self.before)
        text = chat_text(self, [prompt], self.arguments).rstrip(" ")
        if (start := text.find(prompt.strip(), len(self.before))) < 0:
            raise InputError(f"The chat template rewrites the prompt {shown(prompt)}. Ask it without chat.")
        return text, start - (len(prompt) - len(prompt.lstrip()))

    def encode(self, text: str) -> Tokens:
        return self.pieces(self.framed(text)[0])

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Return each token's span, counted from the start of `text`. The template's tokens lie outside it."""
        whole, start = self.framed(text)
        return [(first - start, last - start) for first, last in super().spans(whole)]


def has_chat_template(tokenizer: Tokenizer) -> bool:
    return bool(getattr(tokenizer.hf, "chat_template", None))


def chat_text(tokenizer: Tokenizer, turns: Sequence[str], arguments: ChatArguments) -> str:
    """Render the user's turn and then the model's turn, or only its opening. Thinking is off by default."""
    arguments = {"enable_thinking": False, **(arguments or {})}  # a template without this switch ignores it
    template = TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), tokenizer.hf.get_chat_template())
    messages = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), turns, strict=False)]
    try:
        text = tokenizer.hf.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=len(turns) == 1, chat_template=template, **arguments
        )
    except TemplateError as error:
        raise InputError(f"The model's chat template refuses {shown(turns[0])}: {error}") from None
    # Some templates have no switch, and open the thinking themselves.
    if (closing := unclosed_thinking(text)) and not arguments["enable_thinking"]:
        return f"{text}\n{closing}\n\n"
    return str(text)


def unclosed_thinking(text: str) -> str | None:
    """Return the closing tag if the text ends by opening the model's thinking."""
    return next((closing for opening, closing in THINKING_TAGS.items() if text.rstrip().endswith(opening)), None)


def check_chat_arguments(tokenizer: Tokenizer, arguments: ChatArguments) -> None:
    """Refuse any argument that the model's chat template doesn't read."""
    if not arguments:
        return
    if not has_chat_template(tokenizer):
        raise InputError("chat_args are a chat template's arguments, but this model has no template. Leave them out.")
    # A template ignores an argument that it doesn't read, so a misspelt one would go unnoticed.
    read = set(re.findall(r"\w+", " ".join(re.findall(r"\{[{%](.*?)[%}]\}", tokenizer.hf.get_chat_template(), re.S))))
    for name in arguments:
        if name not in read or name in RESERVED_ARGUMENTS:
            raise InputError(f"This model's chat template takes no argument {shown(name)}. Remove it from chat_args.")


def check_fact(tokenizer: Tokenizer, fact: Fact) -> None:
    """Refuse a fact if one of its phrasings is too long for the model, or shares a token with the answer."""
    for prompt in filter(None, (*fact.templates.values(), fact.anchor)):
        prompt_tokens(tokenizer, with_lead_in(tokenizer, prompt, fact.subject) or prompt, COMPLETION_TOKENS)
        if fact.answer:
            answer_tokens(tokenizer, prompt, fact.answer)


def check_facts(tokenizer: Tokenizer, facts: Sequence[Fact], source: object) -> None:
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
    return _checked_length(tokenizer, tokenizer.pieces(chat_text(tokenizer, [question], arguments)), question, room)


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
