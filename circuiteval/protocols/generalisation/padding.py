"""Padding prompts with neutral text, so that each named position keeps its token."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from circuiteval.core.seeds import Stream, generator
from circuiteval.models import Tokenizer
from circuiteval.prompts import END, PromptSet, TokenizedPrompt

LEAD_IN, APPENDED = KINDS = ("lead_in", "appended")
BREAK = "BREAK"
FIRST_WORD = re.compile(r"[A-Z][a-z]+\b|A(?= [a-z])")


@dataclass(frozen=True)
class PaddedPrompts:
    kept: np.ndarray  # the prompts that could be padded in both ways
    sets: dict[str, tuple[PromptSet, np.ndarray]]  # by kind: the padded set, and each kept prompt's index in it
    texts: dict[str, list[str]]  # by kind: each kept prompt's padding


def pad_prompts(
    prompts: PromptSet, tokenizer: Tokenizer, names: Sequence[str], paddings: Mapping[str, Sequence[str]], seed: int
) -> PaddedPrompts:
    """Pad the prompts in both ways, and keep the positions in `names`. The groups take the paddings in turn."""
    groups = {group: index for index, group in enumerate(sorted({item.group for item in prompts.items}))}
    proper = _proper_nouns(prompts, tokenizer)
    rng = generator(seed, Stream.PADDING)
    texts = {}
    padded = {}
    for kind in KINDS:
        turns = rng.permutation(max(len(groups), len(paddings[kind]))) % len(paddings[kind])
        texts[kind] = [paddings[kind][turns[groups[item.group]]] for item in prompts.items]
        padded[kind] = [
            _padded(item, kind, text, tokenizer, names, proper)
            for item, text in zip(prompts.items, texts[kind], strict=True)
        ]
    kept = [i for i in range(len(prompts)) if all(padded[kind][i] for kind in KINDS)]
    sets = {}
    for kind in KINDS:
        items = [item for i in kept if (item := padded[kind][i])]
        made = PromptSet(items)
        index = {id(item): i for i, item in enumerate(made.items)}
        sets[kind] = made, np.array([index[id(item)] for item in items], dtype=int)
    return PaddedPrompts(np.array(kept, dtype=int), sets, {kind: [texts[kind][i] for i in kept] for kind in KINDS})


def _padded(
    item: TokenizedPrompt, kind: str, padding: str, tokenizer: Tokenizer, names: Sequence[str], proper: set[str]
) -> TokenizedPrompt | None:
    """Pad one prompt. Return None if it no longer fits the model, or no longer lines up with its counterfactual."""
    first = len(tokenizer.prefix)
    before = item.positions.get(BREAK, first) if kind == APPENDED else first

    def insert(text: str, token: int) -> tuple[str, int]:
        """Return the text with the padding before one of its tokens, and the character at which it went in."""
        at = tokenizer.spans(text)[token][0] if before > first else 0
        if text[at].isspace():
            return f"{text[:at]}{' ' if at else ''}{padding}{text[at:]}", at
        rest = _mid_sentence(text, proper, tokenizer) if kind == LEAD_IN else text[at:]
        return f"{text[:at]}{padding} {rest}", at

    prompt = item.prompt
    text, at = insert(prompt.text, before)
    tokens = tokenizer.encode(text) + item.shared
    other = None
    counterfactual = None
    if prompt.counterfactual is not None and item.counterfactual is not None:
        # It goes after all that the tokens before it read.
        token = min(item.alignment[before - 1] + 1, item.alignment[before]) if before > first else first
        if token >= len(item.counterfactual) - len(item.shared):
            return None
        other = insert(prompt.counterfactual, token)[0]
        counterfactual = tokenizer.encode(other) + item.shared
        if len(counterfactual) - len(item.counterfactual) != len(tokens) - len(item.tokens):
            return None
    if max(len(tokens), len(counterfactual or ())) > tokenizer.n_ctx:
        return None

    spans = tokenizer.spans(prompt.text)

    def follow(index: int) -> int:
        """Return the index that a token has after padding."""
        if index < first:
            return index
        if index >= len(spans):  # among the tokens that the answers share
            return index + len(tokens) - len(item.tokens)
        character = spans[index][1] - 1
        return tokenizer.token_at(text, character + (len(text) - len(prompt.text)) * (character >= at))

    # Each name is resolved before the padding goes in, so `S1+1` stays on its token too.
    positions = {name: follow(item.index_of(name)) for name in names if name != END}
    # The length in the name keeps apart two groups that padding has made equally long.
    template = f"{prompt.template} ({len(item.tokens)})"
    described = replace(prompt, text=text, counterfactual=other, template=template, positions={})
    return replace(item, prompt=described, tokens=tokens, counterfactual=counterfactual, positions=positions)


def _mid_sentence(text: str, proper: set[str], tokenizer: Tokenizer) -> str:
    """Lower-case the first word, unless it looks like a name."""
    word = FIRST_WORD.match(text)
    if not word or word[0] in proper:
        return text
    common = len(tokenizer.pieces(f" {word[0].lower()}")) <= len(tokenizer.pieces(f" {word[0]}"))
    return text[0].lower() + text[1:] if common else text


def _proper_nouns(prompts: PromptSet, tokenizer: Tokenizer) -> set[str]:
    """Return the words that these prompts capitalise in mid-sentence or in an answer."""
    texts = [text for item in prompts.items for text in (item.prompt.text, item.prompt.counterfactual or "")]
    answers = {token for item in prompts.items for token in item.answer + item.wrong}
    inside = {word for text in texts for word in re.findall(r"(?<=[a-z,] )[A-Z][a-z]+", text)}
    return inside | {tokenizer.decode(token).strip() for token in answers}
