"""Repair a template's spaces and typed BOS as those of a prompt file are repaired."""

from dataclasses import replace

from circuiteval.core import InputError
from circuiteval.models import Tokenizer
from circuiteval.prompts import Prompt
from circuiteval.prompts.templates.template import Answers, Choice, Each, Form, Template, Text, Vocabulary, texts_of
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
    def filled(side: Answers) -> tuple[str, ...]:
        return tuple(text.fill(sample).text for text in texts_of(side))

    def answers(side: Answers, meant: tuple[str | int, ...]) -> Answers:
        if isinstance(side, Each):
            return replace(side, text=_follow(side.text, sample, str(meant[0])))
        return tuple(_follow(text, sample, str(word)) for text, word in zip(side, meant, strict=True))

    counterfactual = form.counterfactual
    other = counterfactual.fill(sample).text if counterfactual else None
    written = Prompt(form.prompt.fill(sample).text, filled(form.answer), filled(form.wrong), other)
    meant, notes = repair(written, tokenizer)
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
