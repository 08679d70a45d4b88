"""Turn prompts into a checked `PromptSet`."""

from collections.abc import Sequence

from circuiteval.errors import InputError, unknown
from circuiteval.inputs.answer_tokens import single_token, token_text
from circuiteval.inputs.invalid_row import InvalidRow, summary
from circuiteval.inputs.limits import MAX_CHARACTERS_PER_TOKEN
from circuiteval.inputs.mending import mend
from circuiteval.inputs.prompt_set import MIN_GROUP, Item, PromptSet, Tokens
from circuiteval.inputs.prompts import Prompt
from circuiteval.inputs.token_ids import FIX, check_token_ids, in_vocabulary
from circuiteval.inputs.token_positions import (
    look_like_token_indices,
    token_indices,
    usual_shift,
    with_offsets,
)
from circuiteval.inputs.tokenizer import Tokenizer
from circuiteval.inputs.wording import row_list, shown

ON_INVALID = ("error", "drop")
SAME_TWIN = "The counterfactual equals the prompt, so ablating towards it changes nothing"
INDICES_NOTE = (
    "The prompts' positions were read as character offsets, but look like token indices. "
    "`check` shows where they fall."
)


def tokenize_prompts(prompts: Sequence[Prompt], tokenizer: Tokenizer, on_invalid: str = "error") -> PromptSet:
    """Mends slips, and refuses or drops the rows that can't be used. The set's notes say what was done."""
    if on_invalid not in ON_INVALID:
        raise unknown("prompts.on_invalid value", str(on_invalid), ON_INVALID)
    notes = list(dict.fromkeys(note for prompt in prompts for note in prompt.notes))
    notes += check_token_ids(prompts, tokenizer)
    shift = usual_shift(prompts, tokenizer)
    paired = any(prompt.counterfactual is not None for prompt in prompts)
    items: list[Item] = []
    invalid: list[InvalidRow] = []
    rows_by_note: dict[str, list[int]] = {}
    for prompt in prompts:
        try:
            if paired and prompt.counterfactual is None:
                fix = "Give one in every row, or in none."
                raise InvalidRow(prompt.row, "There is no counterfactual", "other rows have one", fix)
            mended, said = mend(with_offsets(prompt, tokenizer, shift), tokenizer)
            item = tokenize_prompt(mended, tokenizer)
        except InvalidRow as error:
            invalid.append(error)
            continue
        items.append(item)
        for note in said + [SAME_TWIN] * (item.counterfactual == item.tokens):
            rows_by_note.setdefault(note, []).append(prompt.row)
    _check_enough(len(items), invalid, on_invalid)
    notes += [f"{note}: {row_list(sorted(rows))}." for note, rows in sorted(rows_by_note.items())]
    if invalid:
        notes.append(
            f"{len(invalid)} of {len(prompts)} prompts were dropped. {summary(invalid, with_fixes=False)}"
        )
    if look_like_token_indices(items):
        notes.append(INDICES_NOTE)
    return PromptSet(items, notes, dropped=len(invalid))


def tokenize_prompt(prompt: Prompt, tokenizer: Tokenizer) -> Item:
    """One prompt exactly as it stands, with nothing mended. Raises `InputError` if it can't be used."""
    tokens = _text_tokens(prompt.row, "prompt", prompt.text, tokenizer)
    prompt = with_offsets(prompt, tokenizer)
    answer = _answer_tokens(prompt.row, prompt.answer, tokenizer)
    wrong = _answer_tokens(prompt.row, prompt.wrong, tokenizer)
    if both := set(answer) & set(wrong):
        detail = f"{shown(token_text(tokenizer, min(both)))} is both"
        raise InvalidRow(prompt.row, "An answer equals a wrong answer", detail, "Make them differ.")
    twin = None
    if prompt.counterfactual is not None:
        twin = _text_tokens(prompt.row, "counterfactual", prompt.counterfactual, tokenizer)
        if len(twin) != len(tokens):
            detail = f"it has {len(twin)} tokens, and the prompt {len(tokens)}"
            fix = "Swap words for others with as many tokens."
            raise InvalidRow(prompt.row, "The counterfactual has another length", detail, fix)
    return Item(prompt, tokens, answer, wrong, twin, token_indices(prompt, len(tokens), tokenizer))


def _check_enough(n_valid: int, invalid: list[InvalidRow], on_invalid: str) -> None:
    faults = summary(invalid, with_fixes=True)
    if invalid and on_invalid == "error":
        raise InputError(faults + " Or set prompts.on_invalid=drop." * (n_valid >= MIN_GROUP))
    if n_valid < MIN_GROUP:
        raise InputError(
            f"At least {MIN_GROUP} prompts are needed, and {n_valid} can be used. {faults or 'Add more.'}"
        )


def _text_tokens(row: int, what: str, text: str, tokenizer: Tokenizer) -> Tokens:
    if len(text) > MAX_CHARACTERS_PER_TOKEN * tokenizer.n_ctx:
        size = f"{len(text):,} characters"
    else:
        tokens = tokenizer.encode(text)
        if not text.strip() or len(tokens) == len(tokenizer.prefix):
            raise InvalidRow(row, f"The {what} is empty", "it has no text", "Fill it in.")
        if max(tokens) >= tokenizer.vocab_size:
            detail = f"the model has no embedding for {shown(token_text(tokenizer, max(tokens)))}"
            raise InvalidRow(row, f"The {what} has an unknown token", detail, "Remove it.")
        if len(tokens) <= tokenizer.n_ctx:
            return tokens
        size = f"{len(tokens):,} tokens"
    detail = f"it has {size}, and the model reads {tokenizer.n_ctx:,} tokens"
    raise InvalidRow(row, f"The {what} is longer than the model's context", detail, "Shorten it.")


def _answer_tokens(row: int, answers: tuple[str | int, ...], tokenizer: Tokenizer) -> Tokens:
    if not answers or "" in answers:
        raise InvalidRow(row, "An answer is missing", "`answer` and `wrong` each need a token", "Fill it in.")
    tokens = set()
    for answer in answers:
        token = single_token(tokenizer, answer) if isinstance(answer, str) else answer
        if token is None:
            pieces = [token_text(tokenizer, piece) for piece in tokenizer.pieces(str(answer))]
            if len(pieces) > 1:
                fault, detail = "An answer is several tokens", f"{shown(answer)} splits into {shown(pieces)}"
            else:
                fault, detail = (
                    "An answer isn't a token",
                    f"this tokenizer has none that spells {shown(answer)}",
                )
            raise InvalidRow(
                row, fault, detail, "Choose answers of one token, or give the first token alone."
            )
        if token >= tokenizer.vocab_size or (isinstance(answer, int) and not in_vocabulary(token, tokenizer)):
            detail = f"the id {token} isn't among the model's {tokenizer.vocab_size:,}"
            raise InvalidRow(row, "An answer comes from another tokenizer", detail, FIX)
        tokens.add(int(token))
    return tuple(sorted(tokens))
