"""Asking a protocol's prompts through the model's chat template."""

from dataclasses import replace

from circuiteval.core import InputError
from circuiteval.facts.chat import ChatSettings, ChatTokenizer
from circuiteval.protocols import RunContext


def asked_with(context: RunContext, settings: ChatSettings) -> RunContext:
    """The context whose tokenizer asks each prompt as these settings say."""
    if not settings.chat:
        # Beside suppression, which always asks through the template, they may be meant for it alone.
        if settings.chat_args and "suppression" not in context.planned:
            raise InputError("chat_args are the chat template's arguments. Set chat=true beside them.")
        return context
    info = replace(context.model_info, tokenizer=ChatTokenizer(context.tokenizer, settings))
    return replace(context, model_info=info)
