"""The messages and the sentences for the methods that the scans, their follow-ups and `edit` share."""

from collections.abc import Mapping
from typing import Any

from circuiteval.protocols import SettingsWords

NONE_KNOWN = "The model knows none of these facts. Give easier ones as `facts`, or choose a stronger model."
NONE_RIGHT = "No fact is right under its direct prompt. Give easier facts, or choose a stronger model."
INPUT_SENTENCES = (
    "The prompt was {prompt}, and the answer {answer}.",
    "The prompt was {prompt}.",
    "The question was {question}.",
    "The reply was given as {reply}.",
    "The subject was {subject}.",
    "The anchor was {anchor}.",
    "The cases came from {path:file}.",
    "The facts came from {facts:file}.",
    "The questions came from {topics:file}.",
    "The corpus was {corpus:file}.",
    "The hedges came from {hedges:file}.",
    "We read the split {split}.",
    "The chat instruction was {chat_instruction}.",
    "Replies were cut off at {max_tokens} tokens.",
    "A wrong answer was called confident above a probability of {confidently_wrong}.",
    "It was run on up to {follow_up} of a scan's worst flags.",
)


def _unused(settings: Mapping[str, Any]) -> list[str]:
    """Return the settings that play no part without a chat, or where the user gave the case."""
    unused = [] if settings.get("chat", True) else ["chat_instruction", "chat_args"]
    unused += ["follow_up", "robust_facts"] if settings.keys() & {"prompt", "question", "path"} else []
    return unused + (["max_tokens"] if settings.keys() & {"prompt", "reply"} else [])


def eval_words(*sentences: str, told: tuple[str, ...] = (), if_true: Mapping[str, str] | None = None) -> SettingsWords:
    """Return a protocol's own sentences, followed by those about the inputs that all evals share."""
    return SettingsWords(
        sentences=(*sentences, *INPUT_SENTENCES), if_true=if_true or {}, told=("chat", *told), unused=_unused
    )
