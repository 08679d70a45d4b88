"""`prompts=facts`: asks the model which facts it knows, and makes a circuit's prompts of those."""

from circuiteval.core import InputError, counted, note_method
from circuiteval.facts.circuit_prompts import FactTask, phrasings_of, prompts_from
from circuiteval.facts.tokens import check_facts
from circuiteval.prompts import MIN_GROUP, Prompt
from circuiteval.protocols import RunContext
from circuiteval.protocols.evals import Grader


def fact_prompts(context: RunContext, task: FactTask, ask_model: bool) -> list[Prompt]:
    """Return prompts from the phrasings that the model gets right. Without `ask_model`, all count as right."""
    check_facts(context.tokenizer, task.facts, task.source)
    every = phrasings_of(context.tokenizer, task.facts)
    right = Grader(context).right_phrasings(every) if ask_model else every
    prompts = prompts_from(context.tokenizer, right, context.seed)

    asked = sum(len(set(fact.templates.values())) for fact in task.facts)
    kept = f"The model gets {len(right)} of those right." if ask_model else "A run keeps those that are right."
    tally = (
        f"Of the {counted(asked, 'phrasing')} of {counted(len(task.facts), 'fact')}, {len(every)} name their subject. "
        f"{kept} {len(prompts)} have a partner with another answer in the same words, and became prompts."
    )
    if len(prompts) < MIN_GROUP:
        remedy = "Give more facts in the same words, or another prompts.domain."
        raise InputError(f"{tally} {MIN_GROUP} are needed. {remedy}")
    note_method(tally)
    return prompts
