"""Adapt a template to a tokenizer: repair its spaces and typed BOS as a file's are, and keep the words that fit."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from circuiteval.core import InputError
from circuiteval.models import Tokenizer
from circuiteval.prompts import ALIGN, MULTI_TOKEN, LengthOptions, Prompt
from circuiteval.prompts.templates.template import (
    Answers,
    Choice,
    Each,
    Entry,
    Form,
    Lists,
    Marker,
    Slot,
    Template,
    Text,
    Vocabulary,
    texts_of,
)
from circuiteval.prompts.tokenizing.repair import repair


def repair_template(template: Template, vocabulary: Vocabulary, tokenizer: Tokenizer) -> tuple[Template, list[str]]:
    """Return the repaired template and notes on the repairs.

    It is judged on one sample, before words are dropped, since a missing space changes which of them fit.
    """
    sample = {
        slot: vocabulary.lists[name][i % len(vocabulary.lists[name])]
        for i, (slot, name) in enumerate(vocabulary.list_of.items())
    }
    repaired = [_repair_form(form, sample, tokenizer) for form in template.forms]
    notes = dict.fromkeys(note for _, said in repaired for note in said)
    return replace(template, forms=tuple(form for form, _ in repaired)), list(notes)


def _repair_form(form: Form, sample: Choice, tokenizer: Tokenizer) -> tuple[Form, list[str]]:
    def answers(side: Answers, meant: tuple[str | int, ...]) -> Answers:
        if isinstance(side, Each):
            return replace(side, text=_follow(side.text, sample, str(meant[0])))
        return tuple(_follow(text, sample, str(word)) for text, word in zip(side, meant, strict=True))

    counterfactual = form.counterfactual
    other = counterfactual.fill(sample).text if counterfactual else None
    answer, wrong = (tuple(text.fill(sample).text for text in texts_of(side)) for side in (form.answer, form.wrong))
    meant, notes = repair(Prompt(form.prompt.fill(sample).text, answer, wrong, other), tokenizer)
    return Form(
        _follow(form.prompt, sample, meant.text),
        _follow(counterfactual, sample, meant.counterfactual or "") if counterfactual else None,
        answers(form.answer, meant.answer),
        answers(form.wrong, meant.wrong),
        form.unused,
    ), notes


def _follow(text: Text, sample: Choice, meant: str) -> Text:
    """Change the ends of `text` so that the sample reads `meant`."""
    written = text.fill(sample).text
    if written == meant:
        return text
    added = "" if meant in written else " "
    head, _, tail = written.partition(meant.removeprefix(added) or written)
    parts = list(text.parts)
    if isinstance(parts[0], str):
        parts[0] = parts[0].removeprefix(head)
    if isinstance(parts[-1], str):
        parts[-1] = parts[-1].removesuffix(tail)
    followed = Text(tuple(part for part in (added, *parts) if part != ""))
    if not meant or followed.fill(sample).text != meant:
        raise InputError(f"a template gives {written!r} where {meant!r} is due. Correct it.")
    return followed


class Use(NamedTuple):
    """One way in which the entries of a list are written."""

    list_name: str
    field: str
    lead: str  # the space before it, if any, which a tokenizer counts as part of the word

    def of(self, entry: Entry) -> str:
        return self.lead + entry[self.field]


def fitting_words(
    template: Template,
    vocabulary: Vocabulary,
    tokenizer: Tokenizer,
    length_of: Callable[[str], int],
    options: LengthOptions,
) -> Lists:
    """Return the word lists without the words whose token length doesn't suit the template.

    Unless the options allow otherwise, an answer must be one token, and a slot keeps the length that most of its words
    have.
    """
    lists = dict(vocabulary.lists)

    def keep(use: Use, kept: list[Entry], demand: str, setting: str) -> None:
        if not kept:
            word = use.of(lists[use.list_name][0])
            raise InputError(
                f"in template {template.name!r}, no word of list {use.list_name!r} {demand} under this "
                f"tokenizer ({word!r} takes {length_of(word)}). Use other words or another model, "
                f"or set {setting}=true."
            )
        lists[use.list_name] = tuple(kept)

    for form in () if options.multi_token else template.forms:
        for use in _answer_uses(form, vocabulary):
            kept = [entry for entry in lists[use.list_name] if tokenizer.single_token(use.of(entry)) is not None]
            keep(use, kept, "gives an answer of one token", MULTI_TOKEN)
    for form in () if options.align else template.forms:
        for uses in _equally_long(form, vocabulary):
            counts = [Counter(length_of(use.of(entry)) for entry in lists[use.list_name]) for use in uses]
            best = max(sorted(counts[0]), key=lambda length: min(count[length] for count in counts))
            for use in uses:
                kept = [entry for entry in lists[use.list_name] if length_of(use.of(entry)) == best]
                keep(use, kept, "has as many tokens as the word that it replaces in the counterfactual", ALIGN)
    return lists


def _uses(text: Text, vocabulary: Vocabulary) -> list[Use]:
    uses = []
    for before, part in pairwise(["", *(part for part in text.parts if not isinstance(part, Marker))]):
        if isinstance(part, Slot):
            lead = " " if isinstance(before, str) and before.endswith(" ") else ""
            uses.append(Use(vocabulary.list_of[part.name], part.field, lead))
    return uses


def _answer_uses(form: Form, vocabulary: Vocabulary) -> list[Use]:
    """Return the uses in answers that are one slot alone. Any other answer is checked when it is drawn."""
    texts = [text for side in (form.answer, form.wrong) for text in texts_of(side)]
    alone = [text for text in texts if len([part for part in text.parts if part != " "]) == 1]
    return [use for text in alone for use in _uses(text, vocabulary)]


def _equally_long(form: Form, vocabulary: Vocabulary) -> list[tuple[Use, ...]]:
    """Group the uses that must be equally long: a slot of the prompt, and its stand-in in the counterfactual."""
    own = _uses(form.prompt, vocabulary)
    other = _uses(form.counterfactual, vocabulary) if form.counterfactual else []
    if len(own) == len(other):
        return list(zip(own, other, strict=True))
    return [(use,) for use in own + other]
