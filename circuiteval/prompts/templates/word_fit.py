"""Keep the words with which all prompts of a template line up under a tokenizer."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from circuiteval.core import InputError
from circuiteval.models import Tokenizer
from circuiteval.prompts.templates.template import Entry, Form, Lists, Template, Text, Vocabulary, texts_of
from circuiteval.prompts.uneven import ALIGN, MULTI_TOKEN, Uneven


class Use(NamedTuple):
    """One way in which the entries of a list are written."""

    source: str
    field: str
    lead: str

    def of(self, entry: Entry) -> str:
        return self.lead + entry[self.field]


def fitting_words(
    template: Template, vocabulary: Vocabulary, tokenizer: Tokenizer, length_of: Callable[[str], int], uneven: Uneven
) -> Lists:
    """Return the word lists without the words whose token length doesn't suit the template.

    Unless the options allow otherwise, an answer must be one token, and a slot keeps the length that most of its words
    have.
    """
    lists = dict(vocabulary.lists)

    def keep(use: Use, kept: list[Entry], demand: str, setting: str) -> None:
        if not kept:
            word = use.of(lists[use.source][0])
            raise InputError(
                f"in template {template.name!r}, no word of list {use.source!r} {demand} under this "
                f"tokenizer ({word!r} takes {length_of(word)}). Use other words or another model, "
                f"or set {setting}=true."
            )
        lists[use.source] = tuple(kept)

    for form in () if uneven.multi_token else template.forms:
        for use in _answer_uses(form, vocabulary):
            kept = [entry for entry in lists[use.source] if tokenizer.single_token(use.of(entry)) is not None]
            keep(use, kept, "gives an answer of one token", MULTI_TOKEN)
    for form in () if uneven.align else template.forms:
        for uses in _equally_long(form, vocabulary):
            counts = [Counter(length_of(use.of(entry)) for entry in lists[use.source]) for use in uses]
            best = max(sorted(counts[0]), key=lambda length: min(count[length] for count in counts))
            for use in uses:
                kept = [entry for entry in lists[use.source] if length_of(use.of(entry)) == best]
                keep(use, kept, "has as many tokens as the word that it replaces in the counterfactual", ALIGN)
    return lists


def _uses(text: Text, vocabulary: Vocabulary) -> list[Use]:
    return [Use(vocabulary.list_of[slot.name], slot.field, lead) for slot, lead in text.slots_with_lead()]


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
