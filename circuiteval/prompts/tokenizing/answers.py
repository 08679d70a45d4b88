"""The tokens at which a prompt's answers and wrong answers are scored."""

import re
import unicodedata
from typing import NamedTuple

from circuiteval.core import shown
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label, token_labels
from circuiteval.prompts import Prompt, Tokens
from circuiteval.prompts.tokenizing.invalid_row import InvalidRow
from circuiteval.prompts.tokenizing.token_ids import FIX, in_vocabulary
from circuiteval.prompts.uneven import MULTI_TOKEN

# Each of these would be scored at a bracket, a quote, a space or its first entry or letter, and look plausible.
LIKE_A_LIST = re.compile(r"""\s*(\[.*\]|[({].*,.*[)}]|["'“‘].*["'”’]|.*\w ?[|;] ?\w.*)\s*""", re.DOTALL)
PADDED = re.compile("[ \t\xa0]{2}|[\t\xa0]")
MISSING = re.compile(r"\s*(nan|n/?a|<na>|null|none)\s*", re.IGNORECASE)


class ScoredTokens(NamedTuple):
    shared: Tokens  # what all the answers begin with, which is appended to the prompt
    answer: Tokens
    wrong: Tokens
    multi_token: bool


def differ_in_a_token(one: Tokens, other: Tokens) -> bool:
    """Tell whether two answers differ at some token. They don't where one is the beginning of the other."""
    return any(a != b for a, b in zip(one, other, strict=False))


def scored_tokens(prompt: Prompt, tokenizer: Tokenizer, multi_token: bool) -> ScoredTokens:
    """Find the first token at which the answers differ. It must tell every answer from every wrong answer."""
    sides = []
    for answers in (prompt.answer, prompt.wrong):
        if not answers or "" in answers:
            raise InvalidRow(
                prompt.row, "An answer is missing", "`answer` and `wrong` each need a token", "Fill it in."
            )
        sides.append({_tokens(prompt, answer, tokenizer, multi_token) for answer in answers})
    right, wrong = sides

    def invalid(fault: str, tokens: Tokens, what: str, fix: str) -> InvalidRow:
        return InvalidRow(prompt.row, fault, f"{shown(token_label(tokenizer, *tokens))} {what}", fix)

    if both := right & wrong:
        raise invalid("An answer equals a wrong answer", min(both), "is both", "Make them differ.")
    first = min(right | wrong)
    last = max(right | wrong)
    at = next((i for i, token in enumerate(first) if token != last[i]), None)
    if at is None:
        what = f"is the beginning of {shown(token_label(tokenizer, *last))}"
        raise invalid("One answer is the beginning of another", first, what, "Choose answers that differ in a token.")
    answer, others = ({tokens[at] for tokens in side} for side in sides)
    if tied := answer & others:
        fault = "No one token tells the answers from the wrong answers"
        fix = "Leave out those that begin alike."
        raise invalid(fault, (*first[:at], min(tied)), "begins some of each", fix)
    several = any(len(tokens) > 1 for tokens in right | wrong)
    return ScoredTokens(first[:at], tuple(sorted(answer)), tuple(sorted(others)), several)


def _tokens(prompt: Prompt, answer: str | int, tokenizer: Tokenizer, multi_token: bool) -> Tokens:
    row = prompt.row
    if not isinstance(answer, str):
        if not in_vocabulary(answer, tokenizer):
            detail = f"the id {answer} isn't among the model's {tokenizer.vocab_size:,}"
            raise InvalidRow(row, "An answer comes from another tokenizer", detail, FIX)
        return (int(answer),)
    token = tokenizer.single_token(answer)
    if token is not None and token < tokenizer.vocab_size:
        return (token,)
    pieces = tokenizer.pieces(answer)
    if len(pieces) < 2 or max(pieces) >= tokenizer.vocab_size:
        raise _unspelled(row, answer)
    if not multi_token:
        detail = f"{shown(answer)} splits into {shown(token_labels(tokenizer, pieces))}"
        fix = f"{MULTI_TOKEN}=true scores the first token at which the answers differ."
        raise InvalidRow(row, "An answer is several tokens", detail, fix, hint=fix)
    return _several(prompt, answer, tokenizer)


def _several(prompt: Prompt, answer: str, tokenizer: Tokenizer) -> Tokens:
    """Tokenise an answer of several tokens after its prompt, since a text may be split differently at its start."""
    row = prompt.row
    if LIKE_A_LIST.fullmatch(answer):
        fix = 'Write several answers as JSON, like [" a", " b"], and one with no quotes of its own.'
        raise InvalidRow(row, "An answer looks like a list or a quotation", f"it is {shown(answer)}", fix)
    if MISSING.fullmatch(answer):
        raise InvalidRow(row, "An answer looks like a missing value", f"it is {shown(answer)}", "Fill it in.")
    if PADDED.match(answer) and not prompt.text.endswith("\n"):
        raise InvalidRow(row, "An answer is padded", f"it is {shown(answer)}", "Begin it with one plain space.")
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
