"""Damaging a prompt's spelling and word order, for `boundary`."""

import re
from collections.abc import Sequence
from itertools import permutations
from typing import Literal

from circuiteval.core.seeds import named_generator
from circuiteval.facts.phrases import WORD, subject_spans
from circuiteval.facts.records import Fact

Corruption = Literal["shuffle", "drop", "repeat", "reverse", "typo"]

OF_LAST_WORDS = ("shuffle", "drop", "repeat", "reverse")
TYPO = "typo"
SHUFFLED_WORDS = 3
LONG_WORD = re.compile(r"\b[^\W\d_]{4,}\b")
IN_WORDS = {
    "shuffle": "its last three words are shuffled",
    "drop": "its last word is dropped",
    "repeat": "its last word is repeated",
    "reverse": "its last word is reversed",
    TYPO: "it has a typo",
}


def damaged_prompts(fact: Fact, corruptions: Sequence[str], seed: int) -> list[tuple[str, str]]:
    """Return (corruption, prompt) pairs for the chosen corruptions, and for typos whether chosen or not."""
    chosen = [(name, text) for name, text in corrupted(fact.prompt, seed).items() if name in corruptions]
    return chosen + [(TYPO, text) for text in with_typos(fact.prompt, fact.subject)]


def corrupted(prompt: str, seed: int) -> dict[str, str]:
    """Return the prompt under each corruption of its last words, except those that change or leave nothing."""
    body = prompt.rstrip()
    *_, last = parts = re.split(r"(\s+)", body)
    before = body.removesuffix(last)
    head = parts[: 1 - 2 * SHUFFLED_WORDS]
    tail = parts[1 - 2 * SHUFFLED_WORDS :]
    if orders := sorted(set(permutations(tail[::2])) - {tuple(tail[::2])}):
        # Seeded by the prompt too, so that a fact's figures don't depend on its place in the file.
        tail[::2] = named_generator(seed, prompt).choice(orders)
    texts = ("".join(head + tail), before.rstrip(), f"{body} {last}", before + last[::-1])
    ending = prompt.removeprefix(body)
    return {name: text + ending for name, text in zip(OF_LAST_WORDS, texts, strict=True) if text and text != body}


def with_typos(prompt: str, subject: str | None) -> list[str]:
    """Return the versions of the prompt that have one typo, outside the subject and the last word.

    There are none without a subject, since any word might be the subject.
    """
    if subject is None:
        return []
    spared = [*subject_spans(prompt, subject), *[word.span() for word in WORD.finditer(prompt)][-1:]]
    return [
        prompt[: word.start()] + typo + prompt[word.end() :]
        for word in LONG_WORD.finditer(prompt)
        if not any(start < word.end() and word.start() < end for start, end in spared)
        for typo in _swapped(word[0])
    ]


def _swapped(word: str) -> list[str]:
    """Swap the two differing inner letters that lie nearest the middle of the word. `been` has no such pair.

    Two pairs that are equally near give two typos, since a model may cope with one and not the other.
    """
    distances = {i: abs(i + 1 - len(word) / 2) for i in range(1, len(word) - 2) if word[i] != word[i + 1]}
    nearest = [i for i, distance in distances.items() if distance == min(distances.values())]
    return [word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in nearest]
