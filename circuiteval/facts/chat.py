"""Putting prompts into a model's chat template."""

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
RESERVED_ARGUMENTS = ("messages", "conversation", "add_generation_prompt", "tokenize", "chat_template")
MARK = "\ue000"  # stands for a message, to find where the template puts it
# The tags that open a model's thinking, each with the tag that closes it.
THINKING_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<|channel|>analysis": "<|channel|>final<|message|>"}
NO_THINKING = {"enable_thinking": False}  # a template without this switch ignores it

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
        self.arguments = settings.chat_args or {}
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


def chat_text(tokenizer: Tokenizer, turns: Sequence[str], arguments: Mapping[str, Any]) -> str:
    """Render the user's turn and then the model's turn, or only its opening. Thinking is off by default."""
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
