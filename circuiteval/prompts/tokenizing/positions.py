"""Named positions: character offsets to token indices, and auto-circuit's token indices to offsets."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from circuiteval.core import InputError, shown
from circuiteval.models import Tokenizer, holder
from circuiteval.prompts import END, InvalidRow, Prompt, TokenizedPrompt
from circuiteval.prompts.tokenizing.repair import LETTER

BAD_OFFSET = "A position is out of place"
BAD_INDEX = "`word_idxs` doesn't fit this tokenizer"
OFFSET_FIX = "Give the offset of a character in the prompt, counted from 0."
USUAL_SHARE = 0.75
INDEX_FIX = "Use the model that it was made for, or remove it."


def token_indices(prompt: Prompt, n_tokens: int, tokenizer: Tokenizer) -> dict[str, int]:
    spans = tokenizer.spans(prompt.text) if prompt.positions else []
    indices = {}
    for name, at in prompt.positions.items():
        if not 0 <= at < len(prompt.text):
            detail = f"{shown(name)} is {at}, and the prompt has {len(prompt.text)} characters"
            raise InvalidRow(prompt.row, BAD_OFFSET, detail, OFFSET_FIX)
        indices[name] = holder(spans, at)
    if indices.get(END, n_tokens - 1) != n_tokens - 1:
        raise InvalidRow(prompt.row, BAD_OFFSET, "END isn't in the last token", "Leave END out, or rename it.")
    return indices


def usual_shift(prompts: Sequence[Prompt], tokenizer: Tokenizer) -> int | None:
    """Return the shift of token indices that most rows have.

    A file counts BOS in all of its rows or in none, so a row that is one token longer mustn't pass for one with BOS.
    """
    shifts = Counter(_shift(prompt, tokenizer) for prompt in prompts if END in prompt.token_positions)
    return max(sorted(shifts), key=shifts.__getitem__) if shifts else None


def with_offsets(prompt: Prompt, tokenizer: Tokenizer, expected_shift: int | None = None) -> Prompt:
    """Return the prompt with its token indices turned into character offsets."""
    if not prompt.token_positions:
        return prompt
    if END not in prompt.token_positions:
        raise InvalidRow(prompt.row, BAD_INDEX, "without `end`, nothing tells whether it counts BOS", "Add it.")
    spans = tokenizer.spans(prompt.text)[len(tokenizer.prefix) :]
    shift = _shift(prompt, tokenizer)
    typed_bos = bool(tokenizer.hf.bos_token) and prompt.text.startswith(tokenizer.hf.bos_token)
    if shift not in (0, -1, int(typed_bos)) or expected_shift not in (None, shift):
        detail = f"`end` is {prompt.token_positions[END]}, and the prompt has {len(spans)} tokens"
        raise InvalidRow(prompt.row, BAD_INDEX, detail, INDEX_FIX)
    offsets = dict(prompt.positions)
    for name, given in prompt.token_positions.items():
        index = given + shift
        if name == END or (given == 0 and index == int(typed_bos) - 1):
            continue  # END needs no offset, and BOS has none
        start, end = spans[index] if 0 <= index < len(spans) else (0, 0)
        held = [at for at in range(start, end) if holder(spans, at) == index]
        if not held:
            raise InvalidRow(prompt.row, BAD_INDEX, f"{shown(name)} is {given}, which is no whole token", INDEX_FIX)
        offsets[name] = next((at for at in held if not prompt.text[at].isspace()), held[0])
    return replace(prompt, positions=offsets, token_positions={})


def check_offsets(items: Sequence[TokenizedPrompt]) -> None:
    """Refuse positions that are token indices, which would be read as offsets into the prompt's first words.

    Those are all below the number of tokens, and lie neither at words' starts nor at their ends.
    """
    if any(at > len(item.tokens) for item in items for at in item.prompt.positions.values()):
        return
    places = [(item.prompt.text, at) for item in items for at in item.prompt.positions.values()]
    inside = [(text, at) for text, at in places if at > 0 and re.fullmatch(f"{LETTER}{{2}}", text[at - 1 : at + 1])]
    ends = [text[: at + 1] for text, at in places if not text[at].isspace() and not text[at + 1 : at + 2].isalnum()]
    # One index ends a word by chance, such as 2 in "The".
    at_ends = len(ends) >= USUAL_SHARE * len(places) and len({*map(len, ends)}) > 1 and len({*ends}) > 2
    if inside and len(inside) >= (1 - USUAL_SHARE) * len(places) and not at_ends:
        prompt = next(item.prompt for item in items if item.prompt.positions)
        name, at = max(prompt.positions.items(), key=lambda pair: pair[1])
        raise InputError(
            f"The prompts' positions look like token indices, and must be character offsets: in row {prompt.row}, "
            f"{shown(name)} is {at}, where the text goes on with {shown(prompt.text[at:])}. "
            "Give the offset of each word's first character, counted from 0."
        )


def _shift(prompt: Prompt, tokenizer: Tokenizer) -> int:
    """Return what to add to the file's indices to count the text's own tokens: -1 where the file counts BOS."""
    return len(tokenizer.pieces(prompt.text)) - 1 - prompt.token_positions[END]
