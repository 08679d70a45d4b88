"""Turn prompts into a checked `PromptSet`."""

from collections.abc import Sequence

from circuiteval.core import InputError, Note, row_list, shown
from circuiteval.files.limits import MAX_CHARACTERS_PER_TOKEN
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label
from circuiteval.prompts import (
    ALIGN,
    ANY_LENGTHS,
    MIN_GROUP,
    InvalidRow,
    LengthOptions,
    Prompt,
    PromptSet,
    TokenizedPrompt,
    Tokens,
)
from circuiteval.prompts.tokenizing.answers import check_token_ids, scored_tokens
from circuiteval.prompts.tokenizing.positions import check_offsets, token_indices, usual_shift, with_offsets
from circuiteval.prompts.tokenizing.repair import repair


def tokenize_prompts(
    prompts: Sequence[Prompt],
    tokenizer: Tokenizer,
    on_invalid: str = "error",
    length_options: LengthOptions = ANY_LENGTHS,
) -> PromptSet:
    """Repair and tokenise prompts, and refuse or drop those that can't be used. The set's notes say what was done."""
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
            check_characters(prompt, tokenizer)
            repaired, said = repair(with_offsets(prompt, tokenizer, shift), tokenizer)
            item = tokenize_prompt(repaired, tokenizer, length_options)
            check_counterfactual(item)
        except InvalidRow as error:
            invalid.append(error)
            continue
        items.append(item)
        for note in said:
            rows_by_note.setdefault(note, []).append(prompt.row)
    invalid.sort(key=lambda error: error.row)
    faults = _summary(invalid, with_fixes=True)
    if invalid and on_invalid != "drop":
        raise InputError(f"{faults} Or set prompts.on_invalid=drop." if len(items) >= MIN_GROUP else faults)
    if len(items) < MIN_GROUP:
        remedy = faults or "Add more."
        raise InputError(f"At least {MIN_GROUP} prompts are needed, and {len(items)} can be used. {remedy}")
    notes += [f"{note}: {row_list(sorted(rows))}." for note, rows in sorted(rows_by_note.items())]
    if invalid:
        notes.append(f"{len(invalid)} of {len(prompts)} prompts were dropped. {_summary(invalid, with_fixes=False)}")
    check_offsets(items)
    return PromptSet(items, map(Note, notes), [error.fault for error in invalid])


def tokenize_prompt(
    prompt: Prompt, tokenizer: Tokenizer, length_options: LengthOptions = ANY_LENGTHS
) -> TokenizedPrompt:
    """Tokenise one prompt exactly as it stands. Raise `InputError` if it can't be used."""
    check_characters(prompt, tokenizer)
    own = _text_tokens(prompt.row, "prompt", prompt.text, tokenizer)
    prompt = with_offsets(prompt, tokenizer)
    answers, wrongs, shared, cut = scored_tokens(prompt, tokenizer, length_options)
    tokens = own + shared
    counterfactual = None
    if prompt.counterfactual is not None:
        counterfactual = _text_tokens(prompt.row, "counterfactual", prompt.counterfactual, tokenizer) + shared
        if len(counterfactual) != len(tokens) and not length_options.align:
            detail = f"it has {len(counterfactual)} tokens, and the prompt {len(tokens)}"
            fix = f"{ALIGN}=true aligns the two."
            raise InvalidRow(prompt.row, "The counterfactual has another length", detail, fix, hint=fix)
    positions = token_indices(prompt, len(own), tokenizer)
    item = TokenizedPrompt(prompt, tokens, answers, wrongs, counterfactual, positions, shared, cut)
    if item.longest > tokenizer.n_ctx:
        raise _too_long(prompt.row, "prompt", f"{item.longest:,} tokens with the beginning of an answer", tokenizer)
    return item


def check_counterfactual(item: TokenizedPrompt, is_optional: bool = True) -> None:
    """Refuse a counterfactual that has the prompt's own activations at every position that is read."""
    length = len(item.tokens)
    if (item.counterfactual or ())[:length] == item.tokens and item.alignment == tuple(range(length)):
        fault = "begins with the whole prompt" if item.needs_alignment else "equals the prompt"
        other_way = ", or give no counterfactuals" if is_optional else ""
        fix = f"Change the cue for the answer in it{other_way}."
        raise InvalidRow(item.prompt.row, f"The counterfactual {fault}", "it would ablate nothing", fix)


def _summary(invalid: Sequence[InvalidRow], with_fixes: bool) -> str:
    """Write a sentence for each kind of fault, with its rows and its first example."""
    by_fault: dict[str, list[InvalidRow]] = {}
    for error in invalid:
        by_fault.setdefault(error.fault, []).append(error)
    sentences = []
    for fault, errors in by_fault.items():
        first = errors[0]
        example = first.detail if len(errors) == 1 else f"in row {first.row}, {first.detail}"
        sentences.append(f"{fault} in prompt {row_list([error.row for error in errors])}: {example}.")
        sentences.append(first.fix if with_fixes else first.hint)
    return " ".join(filter(None, sentences))


def check_characters(prompt: Prompt, tokenizer: Tokenizer) -> None:
    """Refuse a text that can't fit the model's context, without tokenising it."""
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
        detail = f"the model has no embedding for {shown(token_label(tokenizer, max(tokens)))}"
        raise InvalidRow(row, f"The {what} has an unknown token", detail, "Remove it.")
    return tokens
