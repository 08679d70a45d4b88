"""The four corruptions of a prompt's last words."""

import re
from itertools import permutations

from circuiteval.core.seeds import named_generator

CORRUPTIONS = ("shuffle", "drop", "repeat", "reverse")
SHUFFLED_WORDS = 3


def corrupted(prompt: str, seed: int) -> dict[str, str]:
    """By name. One that would leave the prompt as it is, or leave nothing, is left out."""
    body = prompt.rstrip()
    *_, last = parts = re.split(r"(\s+)", body)
    before = body.removesuffix(last)
    head, tail = parts[: 1 - 2 * SHUFFLED_WORDS], parts[1 - 2 * SHUFFLED_WORDS :]
    if orders := sorted(set(permutations(tail[::2])) - {tuple(tail[::2])}):
        # Seeded by the prompt too, so that a fact's figures don't depend on its place in the file.
        tail[::2] = named_generator(seed, prompt).choice(orders)
    texts = ("".join(head + tail), before.rstrip(), f"{body} {last}", before + last[::-1])
    ending = prompt.removeprefix(body)
    return {name: text + ending for name, text in zip(CORRUPTIONS, texts, strict=True) if text and text != body}
