"""Telling whether two sets of prompts are of one task, whatever they are called."""

import re

from circuiteval.prompts import PromptSet
from circuiteval.prompts.templates.task import Task
from circuiteval.prompts.templates.template import Slot, Text, Vocabulary

DISTINCTIVE_WORDS = 4  # a template with so many words of its own is recognised with any words in its slots


def share_prompts(one: PromptSet, other: PromptSet) -> bool:
    """Tell whether most rows of the smaller set are in the other too, with the same answers."""
    ours, theirs = ({(item.tokens, item.answer, item.wrong) for item in each.items} for each in (one, other))
    return 2 * len(ours & theirs) > min(len(ours), len(theirs))


def could_draw(task: Task, prompts: PromptSet) -> bool:
    """Tell whether any of the prompts fits one of the task's templates."""
    patterns = {_pattern(form.prompt, task.vocabulary) for template in task.templates for form in template.forms}
    any_template = re.compile("|".join(patterns))
    return any(any_template.fullmatch(item.prompt.text) for item in prompts.items)


def _pattern(text: Text, vocabulary: Vocabulary) -> str:
    """Return a regular expression for the prompts that a template can give."""
    own_words = re.findall(r"\w+", " ".join(part for part in text.parts if isinstance(part, str)))

    def of_slot(slot: Slot) -> str:
        words = [entry[slot.field] for entry in vocabulary.lists[vocabulary.list_of[slot.name]]]
        if len(own_words) < DISTINCTIVE_WORDS:
            return f"(?:{'|'.join(map(re.escape, set(words)))})"
        return rf"\S+(?: \S+){{0,{max(word.count(' ') for word in words)}}}"

    parts = (part for part in text.parts if isinstance(part, str | Slot))
    return "".join(re.escape(part) if isinstance(part, str) else of_slot(part) for part in parts)
