"""Answers given as token ids, which mean something only under the tokenizer that made them."""

import re
from collections.abc import Sequence

from circuiteval.core import InputError, row_list, shown
from circuiteval.files.columns import as_whole
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label
from circuiteval.prompts import Prompt
from circuiteval.prompts.tokenizing.repair import is_unspaced

# Another tokenizer's ids land on random tokens, of which about a third don't start a word.
STRAY_SHARE = 0.1
FIX = "Use the model that they were made for, or give the answers as text."
FRAGMENTS = "If fragments are meant, rename their fields to answer_id and wrong_id."
# A field of token ids, and the field in which the same file has that answer as text.
SPELLED_IN = {
    "clean_idx": "clean_label",
    "corrupted_idx": "corrupted_label",
    "country_idx": "country",
    "corrupted_country_idx": "corrupted_country",
}


def in_vocabulary(token: int, tokenizer: Tokenizer) -> bool:
    # A model's embedding is often padded past its tokenizer's last token.
    return 0 <= token < tokenizer.vocab_size and tokenizer.hf.convert_ids_to_tokens(token) is not None


def check_token_ids(prompts: Sequence[Prompt], tokenizer: Tokenizer) -> list[str]:
    """Refuse ids from another tokenizer, and return a note if nothing shows whose they are.

    The whole set is refused, since the ids that happen to fit are wrong too.
    """
    _check_digits(prompts, tokenizer)
    rows = [(p, ids) for p in prompts if (ids := [a for a in (*p.answer, *p.wrong) if isinstance(a, int)])]
    outside = {token for token in {t for _, ids in rows for t in ids} if not in_vocabulary(token, tokenizer)}
    if outside:
        where = [prompt.row for prompt, ids in rows if outside.intersection(ids)]
        raise InputError(
            f"The token ids come from another tokenizer: this model has {tokenizer.vocab_size:,} tokens, but "
            f"there are ids such as {max(outside)} ({row_list(where)}). {FIX}"
        )
    if _check_spelling([prompt for prompt, _ in rows], tokenizer):
        return []
    read = [(prompt, token, tokenizer.text_of(token)) for prompt, ids in rows for token in ids]
    if all(text.strip() and text in f" {prompt.text}" for prompt, _, text in read):
        return []  # every answer is copied from its prompt, which no foreign id would be
    after_word = [entry for entry in read if entry[0].text.rstrip(" ")[-1:].isalpha()]
    stray = [(prompt, token, text) for prompt, token, text in after_word if not text.startswith(" ")]
    is_mixed = STRAY_SHARE * len(after_word) <= len(stray) <= (1 - STRAY_SHARE) * len(after_word)
    unmeant = [entry for entry in stray if not _is_meant(entry[0], entry[2])]
    if stray and (is_mixed or 2 * len(unmeant) > len(after_word)):
        prompt, token, _ = (unmeant or stray)[0]
        what, meant = ("a mix of words and fragments", "") if is_mixed else ("fragments", f" {FRAGMENTS}")
        raise InputError(
            f"The token ids seem to come from another tokenizer: here they are {what}, "
            f"such as {token}, {shown(token_label(tokenizer, token))}, in row {prompt.row}. {FIX}{meant}"
        )
    prompt = rows[0][0]
    right, wrong = (
        shown(side[0] if isinstance(side[0], str) else token_label(tokenizer, side[0])) if side else "nothing"
        for side in (prompt.answer, prompt.wrong)
    )
    return [
        f"Answers are token ids, and nothing shows which tokenizer made them. Check that row {prompt.row} "
        f"should have the answer {right} and the wrong answer {wrong}."
    ]


def _check_spelling(prompts: Sequence[Prompt], tokenizer: Tokenizer) -> bool:
    """Refuse ids that don't begin the answers which their rows have as text. Return whether they all matched."""
    pairs = [
        (prompt, token, text)
        for prompt in prompts
        for name, twin in SPELLED_IN.items()
        if (token := as_whole(prompt.given.get(name))) is not None and token in prompt.answer + prompt.wrong
        if isinstance(text := prompt.given.get(twin), str) and text.strip()[:1].isalpha()
    ]
    unlike = [
        (prompt, token, text)
        for prompt, token, text in pairs
        if not text.strip().lower().startswith(tokenizer.text_of(token).strip().lower())
    ]
    if 2 * len(unlike) > len(pairs):
        prompt, token, text = unlike[0]
        raise InputError(
            f"The token ids come from another tokenizer: in row {prompt.row}, {token} stands for {shown(text)}, "
            f"and here it is {shown(token_label(tokenizer, token))}. {FIX}"
        )
    return bool(pairs) and not unlike


def _is_meant(prompt: Prompt, fragment: str) -> bool:
    """Tell whether a fragment is asked for, by our own names for ids, or by a text that takes no space there."""
    has_other_names = bool(prompt.given) and prompt.given.keys().isdisjoint({"answer_id", "wrong_id"})
    return not has_other_names or is_unspaced(prompt, fragment)


def _check_digits(prompts: Sequence[Prompt], tokenizer: Tokenizer) -> None:
    """Refuse ids in a column of text, where as ids they spell a word of their own prompt."""

    def word_of(prompt: Prompt) -> str | None:
        token = as_whole(prompt.answer[0]) if prompt.answer and isinstance(prompt.answer[0], str) else None
        word = tokenizer.text_of(token).strip() if token is not None and in_vocabulary(token, tokenizer) else ""
        return word if len(word) > 2 and word in re.findall(r"[^\W\d_]+", prompt.text) else None

    words = [(prompt, word) for prompt in prompts if (word := word_of(prompt))]
    if 2 * len(words) > len(prompts) and len({word for _, word in words}) > 1:
        prompt, word = words[0]
        raise InputError(
            f"The answers are token ids, whose digits would be scored as text: in row {prompt.row}, "
            f"{shown(prompt.answer[0])} is the id of the prompt's word {shown(word)}. "
            "Read their fields as answer_id and wrong_id."
        )
