"""Turn prompts into a checked `PromptSet`."""

from collections.abc import Sequence

from circuiteval.errors import InputError
from circuiteval.inputs.prompt_set import Item, PromptSet
from circuiteval.inputs.prompts import Prompt
from circuiteval.inputs.tokenizer import Tokenizer


def tokenize_prompts(prompts: Sequence[Prompt], tokenizer: Tokenizer, on_invalid: str = "error") -> PromptSet:
    return PromptSet(tokenize_prompt(prompt, tokenizer) for prompt in prompts)


def tokenize_prompt(prompt: Prompt, tokenizer: Tokenizer) -> Item:
    """One prompt exactly as it stands, with nothing mended. Raises `InputError` if it can't be used."""

    def single(answers: tuple[str | int, ...]) -> tuple[int, ...]:
        encoded = [(a,) if isinstance(a, int) else tokenizer.pieces(a) for a in answers]
        if any(len(tokens) != 1 for tokens in encoded):
            raise InputError(f"Row {prompt.row}: an answer is several tokens.")
        return tuple(sorted({tokens[0] for tokens in encoded}))

    tokens = tokenizer.encode(prompt.text)
    counterfactual = None if prompt.counterfactual is None else tokenizer.encode(prompt.counterfactual)
    if counterfactual is not None and len(counterfactual) != len(tokens):
        raise InputError(f"Row {prompt.row}: the counterfactual has another length.")
    positions = {name: tokenizer.token_at(prompt.text, at) for name, at in prompt.positions.items()}
    return Item(prompt, tokens, single(prompt.answer), single(prompt.wrong), counterfactual, positions)
