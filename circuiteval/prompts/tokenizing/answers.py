"""The tokens at which a prompt's answers and wrong answers are scored.

Answers that are given as token ids are checked too, since ids mean something only under the tokenizer that made them.
"""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from circuiteval.core import InputError, row_list, shown
from circuiteval.files.columns import as_whole
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import answer_label, token_label, token_labels
from circuiteval.prompts import MULTI_TOKEN, Answers, InvalidRow, LengthOptions, Prompt, TokenizedPrompt, Tokens
from circuiteval.prompts.tokenized import common_beginning, tokens_at
from circuiteval.prompts.tokenizing.repair import is_unspaced

MOST_ANSWER_TOKENS = 32
MOST_CONTINUATIONS = 256  # of one prompt. Each is a text to run, and they share a batch
FIRST_TOKEN = "set prompts.scoring=first_token to score only the first token at which the answers differ"

# Each of these would be scored with its brackets, quotes or spaces, and look plausible.
LIKE_A_LIST = re.compile(r"""\s*(\[.*\]|[({].*,.*[)}]|["'“‘].*["'”’]|.*\w ?[|;] ?\w.*)\s*""", re.DOTALL)
PADDED = re.compile("[ \t\xa0]{2}|[\t\xa0]")
MISSING = re.compile(r"\s*(nan|n/?a|<na>|null|none)\s*", re.IGNORECASE)

# Another tokenizer's ids land on random tokens, of which about a third don't start a word.
STRAY_SHARE = 0.1
ID_FIX = "Use the model that they were made for, or give the answers as text."
FRAGMENTS = "If fragments are meant, rename their fields to answer_id and wrong_id."
# A field of token ids, and the field in which the same file has that answer as text.
SPELLED_IN = {
    "clean_idx": "clean_label",
    "corrupted_idx": "corrupted_label",
    "country_idx": "country",
    "corrupted_country_idx": "corrupted_country",
}


class ScoredTokens(NamedTuple):
    answers: Answers
    wrongs: Answers
    shared: Tokens = ()  # under `first_token`, what all the answers begin with, which is appended to the prompt
    cut: bool = False


def differ_in_a_token(one: Tokens, other: Tokens) -> bool:
    """Tell whether two answers differ at some token. They don't where one is the beginning of the other."""
    return any(a != b for a, b in zip(one, other, strict=False))


def scored_tokens(prompt: Prompt, tokenizer: Tokenizer, options: LengthOptions) -> ScoredTokens:
    """Tokenise the answers and the wrong answers, and keep the tokens that are scored."""
    sides = []
    for given in (prompt.answer, prompt.wrong):
        if not given or "" in given:
            detail = "`answer` and `wrong` each need a token"
            raise InvalidRow(prompt.row, "An answer is missing", detail, "Fill it in.")
        sides.append({_tokens(prompt, answer, tokenizer, options.multi_token) for answer in given})
    right, wrong = sides

    def invalid(fault: str, tokens: Tokens, what: str, fix: str) -> InvalidRow:
        return InvalidRow(prompt.row, fault, f"{shown(token_label(tokenizer, *tokens))} {what}", fix)

    if both := right & wrong:
        raise invalid("An answer equals a wrong answer", min(both), "is both", "Make them differ.")
    answers, wrongs = map(_shortest, sides)
    every = sorted(answers + wrongs)
    for one, later in pairwise(every):
        if not differ_in_a_token(one, later):
            what = f"is the beginning of {shown(token_label(tokenizer, *later))}"
            raise invalid("One answer is the beginning of another", one, what, "Choose answers that differ in a token.")
    if options.scoring == "whole":
        if len(longest := max(every, key=len)) > MOST_ANSWER_TOKENS:
            what = f"has {len(longest):,} tokens, and the limit is {MOST_ANSWER_TOKENS}"
            raise invalid("An answer is too long", longest, what, f"Shorten it, or {FIRST_TOKEN}.")
        if (count := len({answer[:-1] for answer in every} - {()})) > MOST_CONTINUATIONS:
            detail = f"{count:,} differ before their last token, and the limit is {MOST_CONTINUATIONS}"
            raise InvalidRow(prompt.row, "There are too many long answers", detail, f"Give fewer, or {FIRST_TOKEN}.")
        return ScoredTokens(answers, wrongs)
    shared = common_beginning(answers + wrongs)
    firsts, others = (tuple((token,) for token in tokens_at(side, len(shared))) for side in (answers, wrongs))
    if tied := set(firsts) & set(others):
        fault = "No one token tells the answers from the wrong answers"
        fix = "Leave out those that begin alike, or set prompts.scoring=whole."
        raise invalid(fault, shared + min(tied), "begins some of each", fix)
    return ScoredTokens(firsts, others, shared, cut=any(len(tokens) > 1 for tokens in right | wrong))


def _shortest(answers: set[Tokens]) -> Answers:
    """Leave out each answer that goes on from another, whose probability already holds its own."""
    kept: list[Tokens] = []
    for answer in sorted(answers):
        if not kept or differ_in_a_token(kept[-1], answer):
            kept.append(answer)
    return tuple(kept)


def answer_labels(tokenizer: Tokenizer, item: TokenizedPrompt, side: Answers) -> list[str]:
    """Label what is scored of a prompt's answers, or of its wrong ones."""
    if not item.cut:
        return [token_label(tokenizer, *answer) for answer in side]
    return [answer_label(tokenizer, token, item.shared, item.prompt.answer + item.prompt.wrong) for (token,) in side]


def _tokens(prompt: Prompt, answer: str | int, tokenizer: Tokenizer, multi_token: bool) -> Tokens:
    row = prompt.row
    if not isinstance(answer, str):
        if not _in_vocabulary(answer, tokenizer):
            detail = f"the id {answer} isn't among the model's {tokenizer.vocab_size:,}"
            raise InvalidRow(row, "An answer comes from another tokenizer", detail, ID_FIX)
        return (int(answer),)
    token = tokenizer.single_token(answer)
    if token is not None and token < tokenizer.vocab_size:
        return (token,)
    pieces = tokenizer.pieces(answer)
    if len(pieces) < 2 or max(pieces) >= tokenizer.vocab_size:
        raise _unspelled(row, answer)
    if not multi_token:
        detail = f"{shown(answer)} splits into {shown(token_labels(tokenizer, pieces))}"
        fix = f"{MULTI_TOKEN}=true takes such answers."
        raise InvalidRow(row, "An answer is several tokens", detail, fix, hint=fix)
    if LIKE_A_LIST.fullmatch(answer):
        fix = 'Write several answers as JSON, like [" a", " b"], and one with no quotes of its own.'
        raise InvalidRow(row, "An answer looks like a list or a quotation", f"it is {shown(answer)}", fix)
    if MISSING.fullmatch(answer):
        raise InvalidRow(row, "An answer looks like a missing value", f"it is {shown(answer)}", "Fill it in.")
    if PADDED.match(answer) and not prompt.text.endswith("\n"):
        raise InvalidRow(row, "An answer is padded", f"it is {shown(answer)}", "Begin it with one plain space.")
    # An answer of several tokens is tokenised after its prompt, since a text may be split differently at its start.
    before = tokenizer.pieces(prompt.text)
    whole = tokenizer.pieces(prompt.text + answer)
    if whole[: len(before)] != before:
        detail = f"{shown(answer)} shares a token with {shown(prompt.text[-12:])}"
        raise InvalidRow(row, "An answer merges with the end of the prompt", detail, "End the prompt at a word's end.")
    tokens = whole[len(before) :]
    if tokenizer.text_of(*tokens) not in (answer, unicodedata.normalize("NFC", answer)):
        raise _unspelled(row, answer)
    return tokens


def _unspelled(row: int, answer: str) -> InvalidRow:
    detail = f"the model has none that spells {shown(answer)}"
    return InvalidRow(row, "An answer isn't a token", detail, "Choose another answer.")


def _in_vocabulary(token: int, tokenizer: Tokenizer) -> bool:
    # A model's embedding is often padded past its tokenizer's last token.
    return 0 <= token < tokenizer.vocab_size and tokenizer.hf.convert_ids_to_tokens(token) is not None


def check_token_ids(prompts: Sequence[Prompt], tokenizer: Tokenizer) -> list[str]:
    """Refuse ids from another tokenizer, and return a note if nothing shows whose they are.

    The whole set is refused, since the ids that happen to fit are wrong too.
    """
    _check_digits(prompts, tokenizer)
    rows = [(p, ids) for p in prompts if (ids := [a for a in (*p.answer, *p.wrong) if isinstance(a, int)])]
    outside = {token for token in {t for _, ids in rows for t in ids} if not _in_vocabulary(token, tokenizer)}
    if outside:
        where = [prompt.row for prompt, ids in rows if outside.intersection(ids)]
        raise InputError(
            f"The token ids come from another tokenizer: this model has {tokenizer.vocab_size:,} tokens, but "
            f"there are ids such as {max(outside)} ({row_list(where)}). {ID_FIX}"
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
            f"such as {token}, {shown(token_label(tokenizer, token))}, in row {prompt.row}. {ID_FIX}{meant}"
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
            f"and here it is {shown(token_label(tokenizer, token))}. {ID_FIX}"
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
        word = tokenizer.text_of(token).strip() if token is not None and _in_vocabulary(token, tokenizer) else ""
        return word if len(word) > 2 and word in re.findall(r"[^\W\d_]+", prompt.text) else None

    words = [(prompt, word) for prompt in prompts if (word := word_of(prompt))]
    if 2 * len(words) > len(prompts) and len({word for _, word in words}) > 1:
        prompt, word = words[0]
        raise InputError(
            f"The answers are token ids, whose digits would be scored as text: in row {prompt.row}, "
            f"{shown(prompt.answer[0])} is the id of the prompt's word {shown(word)}. "
            "Read their fields as answer_id and wrong_id."
        )
