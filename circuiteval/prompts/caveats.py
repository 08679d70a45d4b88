"""What a reader of the figures must know about the prompts behind them."""

import re

from circuiteval.core import Note, row_list, shown
from circuiteval.models import Tokenizer
from circuiteval.prompts import PromptSet, TokenizedPrompt
from circuiteval.prompts.tokenizing.answers import answer_labels

VAGUE = re.compile(r"[\s\ufffd]+")


def caveats_of(prompts: PromptSet, tokenizer: Tokenizer) -> list[Note]:
    """Return the caveats on how the prompts were read and repaired, and how those of uneven length are scored."""
    items = sorted(prompts.items, key=lambda item: item.prompt.row)
    caveats = []

    def rows(some: list[TokenizedPrompt]) -> str:
        return row_list([item.prompt.row for item in some])

    if cut := [item for item in items if item.cut]:
        first = cut[0]
        right, wrong = (shown(answer_labels(tokenizer, first, side)[0]) for side in (first.answers, first.wrongs))
        caveats.append(
            f"{len(cut)} of the {len(items)} prompts have an answer of several tokens ({rows(cut)}). They are "
            f"scored at the first token at which the answer and the wrong answer differ: in row {first.prompt.row}, "
            f"{right} against {wrong}. What the two share before it was appended to the prompt and its "
            f"counterfactual in {sum(bool(item.shared) for item in cut)} of them."
        )
    if vague := [i for i in cut if any(VAGUE.fullmatch(tokenizer.text_of(*each)) for each in i.answers + i.wrongs)]:
        caveats.append(
            "An answer is scored at a token that is only a space or a part of a character, and so begins many "
            f"other texts: {rows(vague)}."
        )
    aligned = [item for item in items if item.needs_alignment]
    if early := [item for item in aligned if item.alignment[-1] < len(item.counterfactual or ()) - 1]:
        caveats.append(f"The counterfactual goes on after the token that the prompt's last one reads: {rows(early)}.")
    if unlike := [item for item in aligned if 2 * _tokens_in_common(item) < len(item.tokens)]:
        caveats.append(
            f"The counterfactual shares under half of the prompt's tokens, so little lines up: {rows(unlike)}."
        )
    return [*prompts.notes, *map(Note, caveats)]


def _tokens_in_common(item: TokenizedPrompt) -> int:
    other = item.counterfactual or ()
    return sum(token == other[at] for token, at in zip(item.tokens, item.alignment, strict=True))
