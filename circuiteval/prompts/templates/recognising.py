"""Where a task's named positions lie in a text that someone typed."""

import re
from collections.abc import Collection, Iterator, Mapping

from circuiteval.prompts import Prompt
from circuiteval.prompts.templates.task import Task
from circuiteval.prompts.templates.template import Form, Marker, Slot, Text, Vocabulary


def positions_in(prompt: Prompt, task: Task, needed: Collection[str]) -> dict[str, int]:
    """Return the character offsets of those positions on which all readings agree.

    A prompt is read as one of the templates with other words. If it is none, an answer that is a slot's word shows
    where that slot stands.
    """
    forms = [form for template in task.templates for form in template.forms]
    readings = [found for form in forms if (found := _as_template(prompt.text, form.prompt, task.vocabulary))]
    readings = readings or [found for form in forms if (found := dict(_by_answers(prompt, form)))]
    offsets = {name: {reading[name] for reading in readings if name in reading} for name in needed}
    return {name: found.pop() for name, found in offsets.items() if len(found) == 1}


def _as_template(text: str, template: Text, vocabulary: Vocabulary) -> Mapping[str, int] | None:
    """Match a template in which each slot has a word of its list, or any one whole word."""
    pattern = ""
    groups: dict[tuple[str, str], str] = {}
    for number, part in enumerate(template.parts):
        if isinstance(part, str):
            pattern += re.escape(part)
        elif isinstance(part, Marker):
            pattern += f"(?P<p{number}>)"
        elif earlier := groups.get((part.name, part.field)):
            pattern += f"(?P<p{number}>(?P={earlier}))"
        else:
            groups[part.name, part.field] = f"p{number}"
            words = sorted({entry[part.field] for entry in vocabulary.lists[vocabulary.list_of[part.name]]})
            # No word may match in two ways, or a text that fails would be tried in exponentially many.
            pattern += rf"(?P<p{number}>{'|'.join(map(re.escape, words))}|\b(?!{_whole(words)})\w++)"
    if (found := re.fullmatch(pattern, text)) is None:
        return None
    return {part.position: found.start(f"p{i}") for i, part in enumerate(template.parts) if not isinstance(part, str)}


def _whole(words: Collection[str]) -> str:
    return rf"(?:{'|'.join(map(re.escape, words))})\b"


def _by_answers(prompt: Prompt, form: Form) -> Iterator[tuple[str, int]]:
    """Yield a slot's positions, if an answer is its word alone and stands in the prompt as often as the slot does."""
    for given, texts in ((prompt.answer, form.answer), (prompt.wrong, form.wrong)):
        if len(given) != 1 or not isinstance(given[0], str) or not isinstance(texts, tuple) or len(texts) != 1:
            continue
        parts = [part for part in texts[0].parts if part != " "]
        if len(parts) == 1 and isinstance(slot := parts[0], Slot):
            names = [each.position for each in form.prompt.slots if (each.name, each.field) == (slot.name, slot.field)]
            word = re.escape(given[0].strip())
            starts = [found.start() for found in re.finditer(rf"(?<!\w){word}(?!\w)", prompt.text)]
            if len(starts) == len(names):
                yield from zip(names, starts, strict=True)
