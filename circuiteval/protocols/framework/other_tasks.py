"""The prompts of a task other than the run's, and whether that task is the run's own after all."""

import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

from circuiteval import catalogue
from circuiteval.circuits import Circuit
from circuiteval.prompts import LengthOptions, PromptSet, Scoring
from circuiteval.prompts.readers.files import read_prompt_source
from circuiteval.prompts.templates.task import Task
from circuiteval.prompts.templates.template import Slot, Text, Vocabulary
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols.framework.inputs import RunInputs

DISTINCTIVE_WORDS = 4  # a template with so many words of its own is recognised with any words in its slots
NO_CIRCUIT = Circuit()


def prompts_unless_own(inputs: RunInputs, name: str, n: int, circuit: Circuit = NO_CIRCUIT) -> PromptSet | None:
    """Return a file's rows or `n` prompts of a task, or None if its name, templates or rows are the run's own.

    With that task's `circuit`, they have the set-up that found it, and lack the prompts that did.
    """
    if name == inputs.task_name:
        return None
    setup = circuit.setup
    tokenizer = inputs.tokenizer if setup.bos is None else inputs.model_info.with_bos(setup.bos).tokenizer
    scoring = next((each for each in get_args(Scoring) if each == setup.scoring), inputs.scoring)
    path = Path(name).expanduser()
    source = read_prompt_source(path, preferred=setup.counterfactual) if path.suffix else catalogue.task(name)
    if isinstance(source, Task):
        if could_draw(source, inputs.prompts.only(inputs.subset)):
            return None
        if setup.counterfactual in [each.name for each in source.counterfactuals]:
            source = source.with_counterfactual(setup.counterfactual)
        options = replace(source.length_options, scoring=scoring)
        return replace(source, length_options=options, excluded=circuit.ranked_on).draw(tokenizer, n, inputs.seed)
    prompts = tokenize_prompts(source, tokenizer, length_options=LengthOptions(scoring=scoring))
    is_own = (
        _mostly_among(prompts, inputs.prompts, inputs.circuit)
        or _mostly_among(inputs.prompts, prompts, circuit)
        or (inputs.task and could_draw(inputs.task, prompts))
    )
    return None if is_own else prompts.without(circuit.ranked_on)


def _mostly_among(some: PromptSet, others: PromptSet, circuit: Circuit) -> bool:
    """Tell whether most of some prompts are among the others, with the same answers, or found the others' circuit."""
    theirs = {item.question for item in others.items}
    theirs |= {item.question for item in some.items if item.prompt.fingerprint in circuit.ranked_on}
    ours = {item.question for item in some.items}
    return 2 * len(ours & theirs) > len(ours)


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
