"""Answers given as token ids, which mean something only under the tokenizer that made them."""

from collections.abc import Sequence

from circuiteval.core import InputError, row_list, shown
from circuiteval.models import Tokenizer
from circuiteval.prompts import Prompt

# Another tokenizer's ids land on random tokens, of which about a third don't start a word.
STRAY_SHARE = 0.1
FIX = "Use the model that they were made for, or give the answers as text."


def in_vocabulary(token: int, tokenizer: Tokenizer) -> bool:
    # A model's embedding is often padded past its tokenizer's last token.
    return 0 <= token < tokenizer.vocab_size and tokenizer.hf.convert_ids_to_tokens(token) is not None


def check_token_ids(prompts: Sequence[Prompt], tokenizer: Tokenizer) -> list[str]:
    """Returns notes. Foreign ids refuse the whole set, as those that happen to fit are wrong too."""
    rows = [(p, ids) for p in prompts if (ids := [a for a in (*p.answer, *p.wrong) if isinstance(a, int)])]
    outside = {token for token in {t for _, ids in rows for t in ids} if not in_vocabulary(token, tokenizer)}
    if outside:
        where = [prompt.row for prompt, ids in rows if outside.intersection(ids)]
        raise InputError(
            f"The token ids come from another tokenizer: this model has {tokenizer.vocab_size:,} tokens, but "
            f"there are ids such as {max(outside)} ({row_list(where)}). {FIX}"
        )
    read = [(prompt, token, tokenizer.text_of(token)) for prompt, ids in rows for token in ids]
    if all(text.strip() and text in f" {prompt.text}" for prompt, _, text in read):
        return []  # every answer is copied from its prompt, which no foreign id would be
    after_word = [entry for entry in read if entry[0].text.rstrip()[-1:].isalpha()]
    stray = [(prompt, token, text) for prompt, token, text in after_word if not text.startswith(" ")]
    is_mixed = STRAY_SHARE * len(after_word) <= len(stray) <= (1 - STRAY_SHARE) * len(after_word)
    if stray and is_mixed:
        prompt, token, text = stray[0]
        raise InputError(
            f"The token ids seem to come from another tokenizer: here they are a mix of words and fragments, "
            f"such as {token}, {shown(text)}, in row {prompt.row}. {FIX}"
        )
    prompt = rows[0][0]
    right, wrong = (
        shown(side[0] if isinstance(side[0], str) else tokenizer.text_of(side[0])) if side else "nothing"
        for side in (prompt.answer, prompt.wrong)
    )
    return [
        f"Answers are token ids, and nothing shows which tokenizer made them. Check that row {prompt.row} "
        f"should have the answer {right} and the wrong answer {wrong}."
    ]
