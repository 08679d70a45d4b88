"""Asking through a model's chat template."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Any

from jinja2 import TemplateError
from pydantic import BeforeValidator

from circuiteval.core import InputError, Schema, shown
from circuiteval.core.schema import UserText
from circuiteval.models import Tokenizer
from circuiteval.prompts import Tokens

# Some chat templates write today's date into the prompt, and the replies would change from day to day.
TEMPLATE_DATE = date(2024, 7, 26)
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
OWN_ARGUMENTS = ("messages", "conversation", "add_generation_prompt", "tokenize", "chat_template")
MARK = "\ue000"  # stands for a message, to find where the template puts it
# What opens a model's thinking, and what closes it.
THOUGHTS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<|channel|>analysis": "<|channel|>final<|message|>"}
NO_THINKING = {"enable_thinking": False}  # a template that has no such switch passes over it

ChatArguments = dict[str, bool | int | float | str] | None


class ChatSettings(Schema):
    chat: bool
    # The user's turn, after which the prompt opens the reply. Where it is empty, the prompt is the user's turn.
    chat_instruction: Annotated[UserText, BeforeValidator(lambda given: "" if given is None else given)]
    chat_args: ChatArguments

    @property
    def asking(self) -> "ChatSettings":
        """These settings alone, of a protocol that has others too."""
        return ChatSettings(**self.model_dump(include=set(ChatSettings.model_fields)))

    @property
    def method(self) -> str:
        """A sentence to append to a protocol's part of the methods paragraph."""
        if not self.chat:
            return ""
        role = "opened the reply to a fixed instruction" if self.chat_instruction else "was the user's message"
        return f" Each prompt {role} in the model's chat template, which alone decided the first token."


class ChatTokenizer(Tokenizer):
    """Encodes each prompt inside the chat template, which alone decides what comes first."""

    def __init__(self, plain: Tokenizer, settings: ChatSettings) -> None:
        super().__init__(plain.hf, False, plain.n_ctx, plain.vocab_size)
        self.instruction, self.arguments = settings.chat_instruction, settings.chat_args or {}
        if not has_chat_template(plain):
            raise InputError("chat=true, but this model has no chat template. Leave it out, or choose a chat model.")
        check_arguments(plain, self.arguments)
        opened = chat_text(plain, [self.instruction or MARK], self.arguments)
        replied = chat_text(plain, ["a", MARK], self.arguments)
        # A space before the reply belongs to its first token.
        self.gap = " " if opened.endswith(" ") or f" {MARK}" in replied else ""
        self.before = opened.rstrip(" ") + self.gap if self.instruction else opened.partition(MARK)[0]

    def framed(self, prompt: str) -> tuple[str, int]:
        """All that the model reads, and where the prompt begins in it."""
        if self.instruction:
            return self.before + prompt, len(self.before)
        text = chat_text(self, [prompt], self.arguments).rstrip(" ")
        if (start := text.find(prompt.strip(), len(self.before))) < 0:
            raise InputError(f"The chat template rewrites the prompt {shown(prompt)}. Ask it without chat.")
        return text, start - (len(prompt) - len(prompt.lstrip()))

    def encode(self, text: str) -> Tokens:
        return self.pieces(self.framed(text)[0])

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The template's own tokens lie outside the text."""
        whole, start = self.framed(text)
        return [(first - start, last - start) for first, last in super().spans(whole)]


def has_chat_template(tokenizer: Tokenizer) -> bool:
    return bool(getattr(tokenizer.hf, "chat_template", None))


def chat_text(tokenizer: Tokenizer, turns: Sequence[str], arguments: Mapping[str, Any]) -> str:
    """The user's turn, and then the model's: the one given, or else its opening. Thinking is off by default."""
    arguments = {**NO_THINKING, **arguments}
    template = TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), tokenizer.hf.get_chat_template())
    messages = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), turns, strict=False)]
    try:
        text = tokenizer.hf.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=len(turns) == 1, chat_template=template, **arguments
        )
    except TemplateError as error:
        raise InputError(f"The model's chat template refuses {shown(turns[0])}: {error}") from None
    # Some templates have no switch, and open the thinking themselves.
    if (closing := open_thought(text)) and not arguments["enable_thinking"]:
        return f"{text}\n{closing}\n\n"
    return str(text)


def open_thought(text: str) -> str | None:
    """Finds what would close the thinking that opens at the end of the text."""
    return next((closing for opening, closing in THOUGHTS.items() if text.rstrip().endswith(opening)), None)


def check_arguments(tokenizer: Tokenizer, arguments: Mapping[str, Any]) -> None:
    if not arguments:
        return
    if not has_chat_template(tokenizer):
        raise InputError("chat_args are a chat template's arguments, but this model has no template. Leave them out.")
    # A template passes over an argument that it doesn't read, so a misspelt one would go unnoticed.
    read = set(re.findall(r"\w+", " ".join(re.findall(r"\{[{%](.*?)[%}]\}", tokenizer.hf.get_chat_template(), re.S))))
    for name in arguments:
        if name not in read or name in OWN_ARGUMENTS:
            raise InputError(f"This model's chat template takes no argument {shown(name)}. Remove it from chat_args.")
