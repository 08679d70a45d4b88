"""Turn prompts into a checked `PromptSet`."""

import re
from collections.abc import Sequence

from circuiteval.core import InputError, row_list, shown
from circuiteval.files.limits import MAX_CHARACTERS_PER_TOKEN
from circuiteval.models import Tokenizer
from circuiteval.prompts import MIN_GROUP, Prompt, PromptSet, TokenizedPrompt, Tokens
from circuiteval.prompts.tokenizing.invalid_row import InvalidRow, summary
from circuiteval.prompts.tokenizing.positions import look_like_token_indices, token_indices, usual_shift, with_offsets
from circuiteval.prompts.tokenizing.repair import repair
from circuiteval.prompts.tokenizing.token_ids import FIX, check_token_ids, in_vocabulary

SAME_COUNTERFACTUAL = "The counterfactual equals the prompt, so ablating towards it changes nothing"
INDICES_NOTE = (
    "The prompts' positions were read as character offsets, but look like token indices. `check` shows where they fall."
)


def tokenize_prompts(prompts: Sequence[Prompt], tokenizer: Tokenizer, on_invalid: str = "error") -> PromptSet:
    """Repairs mistakes, and refuses or drops the rows that can't be used. The set's notes say what was done."""
    notes = list(dict.fromkeys(note for prompt in prompts for note in prompt.notes))
    notes += check_token_ids(prompts, tokenizer)
    shift = usual_shift(prompts, tokenizer)
    paired = any(prompt.counterfactual is not None for prompt in prompts)
    items: list[TokenizedPrompt] = []
    invalid: list[InvalidRow] = []
    rows_by_note: dict[str, list[int]] = {}
    for prompt in prompts:
        try:
            if paired and prompt.counterfactual is None:
                fix = "Give one in every row, or in none."
                raise InvalidRow(prompt.row, "There is no counterfactual", "other rows have one", fix)
            _check_characters(prompt, tokenizer)
            repaired, said = repair(with_offsets(prompt, tokenizer, shift), tokenizer)
            item = tokenize_prompt(repaired, tokenizer)
        except InvalidRow as error:
            invalid.append(error)
            continue
        items.append(item)
        for note in [*said, SAME_COUNTERFACTUAL] if item.counterfactual == item.tokens else said:
            rows_by_note.setdefault(note, []).append(prompt.row)
    _check_enough(len(items), invalid, on_invalid)
    notes += [f"{note}: {row_list(sorted(rows))}." for note, rows in sorted(rows_by_note.items())]
    if invalid:
        notes.append(f"{len(invalid)} of {len(prompts)} prompts were dropped. {summary(invalid, with_fixes=False)}")
    if look_like_token_indices(items):
        notes.append(INDICES_NOTE)
    return PromptSet(items, notes, dropped=len(invalid))


def tokenize_prompt(prompt: Prompt, tokenizer: Tokenizer) -> TokenizedPrompt:
    """One prompt exactly as it stands, with nothing repaired. Raises `InputError` if it can't be used."""
    _check_characters(prompt, tokenizer)
    tokens = _text_tokens(prompt.row, "prompt", prompt.text, tokenizer)
    prompt = with_offsets(prompt, tokenizer)
    answer = _answer_tokens(prompt.row, prompt.answer, tokenizer)
    wrong = _answer_tokens(prompt.row, prompt.wrong, tokenizer)
    if both := set(answer) & set(wrong):
        detail = f"{shown(tokenizer.text_of(min(both)))} is both"
        raise InvalidRow(prompt.row, "An answer equals a wrong answer", detail, "Make them differ.")
    counterfactual = None
    if prompt.counterfactual is not None:
        counterfactual = _text_tokens(prompt.row, "counterfactual", prompt.counterfactual, tokenizer)
        if len(counterfactual) != len(tokens):
            detail = f"it has {len(counterfactual)} tokens, and the prompt {len(tokens)}"
            fix = "Swap words for others with as many tokens."
            raise InvalidRow(prompt.row, "The counterfactual has another length", detail, fix)
    return TokenizedPrompt(prompt, tokens, answer, wrong, counterfactual, token_indices(prompt, len(tokens), tokenizer))


def _check_enough(n_valid: int, invalid: list[InvalidRow], on_invalid: str) -> None:
    faults = summary(invalid, with_fixes=True)
    if invalid and on_invalid != "drop":
        raise InputError(f"{faults} Or set prompts.on_invalid=drop." if n_valid >= MIN_GROUP else faults)
    if n_valid < MIN_GROUP:
        raise InputError(f"At least {MIN_GROUP} prompts are needed, and {n_valid} can be used. {faults or 'Add more.'}")


def _check_characters(prompt: Prompt, tokenizer: Tokenizer) -> None:
    for what, text in (("prompt", prompt.text), ("counterfactual", prompt.counterfactual or "")):
        if len(text) > MAX_CHARACTERS_PER_TOKEN * tokenizer.n_ctx:
            raise _too_long(prompt.row, what, f"{len(text):,} characters", tokenizer)


def _too_long(row: int, what: str, size: str, tokenizer: Tokenizer) -> InvalidRow:
    detail = f"it has {size}, and the model reads {tokenizer.n_ctx:,} tokens"
    return InvalidRow(row, f"The {what} is longer than the model's context", detail, "Shorten it.")


def _text_tokens(row: int, what: str, text: str, tokenizer: Tokenizer) -> Tokens:
    tokens = tokenizer.encode(text)
    if not text.strip() or len(tokens) == len(tokenizer.prefix):
        raise InvalidRow(row, f"The {what} is empty", "it has no text", "Fill it in.")
    if len(tokens) > tokenizer.n_ctx:
        raise _too_long(row, what, f"{len(tokens):,} tokens", tokenizer)
    if max(tokens) >= tokenizer.vocab_size:
        detail = f"the model has no embedding for {shown(tokenizer.text_of(max(tokens)))}"
        raise InvalidRow(row, f"The {what} has an unknown token", detail, "Remove it.")
    return tokens


def _answer_tokens(row: int, answers: tuple[str | int, ...], tokenizer: Tokenizer) -> Tokens:
    if not answers or "" in answers:
        raise InvalidRow(row, "An answer is missing", "`answer` and `wrong` each need a token", "Fill it in.")
    return tuple(sorted({_answer_token(row, answer, tokenizer) for answer in answers}))


def _answer_token(row: int, answer: str | int, tokenizer: Tokenizer) -> int:
    if not isinstance(answer, str):
        if not in_vocabulary(answer, tokenizer):
            detail = f"the id {answer} isn't among the model's {tokenizer.vocab_size:,}"
            raise InvalidRow(row, "An answer comes from another tokenizer", detail, FIX)
        return int(answer)
    token = tokenizer.single_token(answer)
    if token is not None and token < tokenizer.vocab_size:
        return token
    pieces = [tokenizer.text_of(piece) for piece in tokenizer.pieces(answer)]
    fix = "Choose answers of one token."
    if len(pieces) < 2:
        raise InvalidRow(row, "An answer isn't a token", f"the model has none that spells {shown(answer)}", fix)
    if re.fullmatch(r" [0-9]", answer):
        fix = "This tokenizer keeps a digit apart from its space: end the prompt with the space instead."
    raise InvalidRow(row, "An answer is several tokens", f"{shown(answer)} splits into {shown(pieces)}", fix)
