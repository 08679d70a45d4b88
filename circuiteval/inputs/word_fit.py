"""Keep the words with which all prompts of a template line up under a tokenizer."""

from collections import Counter
from typing import NamedTuple

from circuiteval.errors import InputError
from circuiteval.inputs.templates import Each, Entry, Form, Lists, Template, Text, Vocabulary
from circuiteval.inputs.tokenizer import Tokenizer


class Use(NamedTuple):
    """One way in which the entries of a list are written."""

    source: str
    field: str
    lead: str

    def of(self, entry: Entry) -> str:
        return self.lead + entry[self.field]


def fitting_words(template: Template, vocabulary: Vocabulary, tokenizer: Tokenizer) -> Lists:
    """Answers must be one token. Elsewhere a slot keeps the length that most of its words have."""
    lists = dict(vocabulary.lists)

    def lengths(use: Use) -> list[int]:
        return [len(tokenizer.pieces(use.of(entry))) for entry in lists[use.source]]

    def keep(use: Use, length: int, problem: str) -> None:
        entries = lists[use.source]
        lists[use.source] = tuple(e for e, n in zip(entries, lengths(use), strict=True) if n == length)
        if not lists[use.source]:
            word = use.of(entries[0])
            raise InputError(
                f"in template {template.name!r}, no word of list {use.source!r} {problem} under this "
                f"tokenizer ({word!r} is {len(tokenizer.pieces(word))} tokens). "
                "Use other words or another model."
            )

    for form in template.forms:
        for use in _answer_uses(form, vocabulary):
            keep(use, 1, "gives an answer of one token")
    for form in template.forms:
        for uses in _equally_long(form, vocabulary):
            counts = [Counter(lengths(use)) for use in uses]
            best = max(sorted(counts[0]), key=lambda length: min(count[length] for count in counts))
            for use in uses:
                keep(use, best, "is as long as the word that it replaces in the counterfactual")
    return lists


def _uses(text: Text, vocabulary: Vocabulary) -> list[Use]:
    return [Use(vocabulary.list_of[slot.name], slot.field, lead) for slot, lead in text.slots_with_lead()]


def _answer_uses(form: Form, vocabulary: Vocabulary) -> list[Use]:
    uses = []
    for side in (form.answer, form.wrong):
        if isinstance(side, Each):
            uses += [use._replace(source=side.source) for use in _uses(side.text, vocabulary)]
        else:
            uses += [use for text in side for use in _uses(text, vocabulary)]
    return uses


def _equally_long(form: Form, vocabulary: Vocabulary) -> list[tuple[Use, ...]]:
    """The prompt's slots, each with its stand-in where the counterfactual has one for every slot."""
    own = _uses(form.prompt, vocabulary)
    other = _uses(form.counterfactual, vocabulary) if form.counterfactual else []
    if len(own) == len(other):
        return list(zip(own, other, strict=True))
    return [(use,) for use in own + other]
