"""`prompts=facts`: circuit prompts from the facts that the evals scan.

Each phrasing in which the model gets a fact right is a prompt. Another such fact of the same domain, in the same
words, gives its counterfactual and its wrong answer.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from circuiteval.core import InputError, counted, located, note, note_method, validated
from circuiteval.core.seeds import named_generator
from circuiteval.engine import analyses
from circuiteval.facts.datasets import Fact, read_facts, source_of
from circuiteval.facts.domains import in_domain
from circuiteval.facts.layouts import KeyedSettings
from circuiteval.facts.phrases import subject_spans
from circuiteval.facts.tokens import answer_tokens
from circuiteval.files.tables import TableSettings, file_of
from circuiteval.prompts import MIN_GROUP, Prompt, Tokens
from circuiteval.prompts.tokenizing.answers import differ_in_a_token
from circuiteval.protocols import RunContext
from circuiteval.protocols.evals.answers import Answers, check_fact

FACTS_TASK = "facts"
SUBJECT = "SUBJECT"


@dataclass(frozen=True)
class FactTask:
    facts: Sequence[Fact]
    file: object  # for messages


class Phrasing(NamedTuple):
    fact: Fact
    text: str
    template: str  # the text, with {} for the subject
    subject_end: int  # the offset of the subject's last character
    length: int  # in tokens
    answer: Tokens


def read_fact_task(path: str | None, settings: TableSettings, domain: str | None) -> FactTask:
    source = source_of(path, "facts.jsonl")
    layout = validated(KeyedSettings, settings.model_dump(include=set(TableSettings.model_fields)), "prompts.")
    facts = in_domain(read_facts(source, layout), domain)
    usable = [fact for fact in facts if fact.subject and fact.answer]
    if not usable:
        raise InputError("prompts=facts needs facts that have a `subject` and an `answer`. Add those fields.")
    if len(usable) < len(facts):
        note(f"{len(facts) - len(usable)} of the {len(facts)} facts lack a subject or an answer, and were left out.")
    return FactTask(usable, file_of(source))


def fact_prompts(context: RunContext, task: FactTask, ask_model: bool) -> list[Prompt]:
    """Without `ask_model`, every fact counts as known, and no weights load."""
    for fact in task.facts:
        with located(task.file), located(f"Row {fact.row}"):
            check_fact(context.tokenizer, fact)
    every = [each for fact in task.facts for each in _phrasings(context, fact)]
    known = _right_ones(context, every) if ask_model else every
    alike: dict[tuple[str, str], list[Phrasing]] = defaultdict(list)
    for each in known:
        alike[each.fact.domain, each.template].append(each)
    pairs = [pair for _, group in sorted(alike.items()) for pair in _paired(group, context.seed)]

    asked = sum(len(set(fact.templates.values())) for fact in task.facts)
    kept = f"The model gets {len(known)} of those right." if ask_model else "A run keeps those that are right."
    tally = (
        f"Of the {counted(asked, 'phrasing')} of {counted(len(task.facts), 'fact')}, {len(every)} name their subject. "
        f"{kept} {len(pairs)} have a partner with another answer in the same words, and became prompts."
    )
    if len(pairs) < MIN_GROUP:
        raise InputError(
            f"{tally} {MIN_GROUP} are needed. Give more facts in the same words, or another prompts.domain."
        )
    note_method(tally)
    text_of = context.tokenizer.text_of
    return [
        Prompt(
            own.text,
            (text_of(*own.answer),),
            (text_of(*other.answer),),
            other.text,
            template=own.template,
            positions={SUBJECT: own.subject_end},
            row=row,
            fact=f"{own.fact.subject}: {own.fact.answer}",
        )
        for row, (own, other) in enumerate(pairs, 1)
    ]


def _phrasings(context: RunContext, fact: Fact) -> list[Phrasing]:
    assert fact.subject and fact.answer
    found = []
    for text in dict.fromkeys(fact.templates.values()):
        if spans := subject_spans(text, fact.subject):
            ends = [0, *(end for span in spans for end in span), len(text)]
            template = "{}".join(text[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True))
            length, answer = len(context.tokenizer.encode(text)), answer_tokens(context.tokenizer, text, fact.answer)
            found.append(Phrasing(fact, text, template, spans[-1][1] - 1, length, answer))
    return found


def _right_ones(context: RunContext, phrasings: Sequence[Phrasing]) -> list[Phrasing]:
    answers = Answers(context, [])
    scores = analyses.scoring.score(context.engine, [[answers.completion(each.fact, each.text)] for each in phrasings])
    return [
        each
        for each, (score,) in zip(phrasings, scores, strict=True)
        if answers.name_given(each.fact, score) == each.fact.answer
    ]


def _paired(group: list[Phrasing], seed: int) -> list[tuple[Phrasing, Phrasing]]:
    """In a ring, each takes the next with another answer. So an answer is about as often wrong as right.

    The ring is in order of length, so that few counterfactuals need aligning, and otherwise in a seeded order.
    """
    ring = sorted(group, key=lambda each: (each.length, named_generator(seed, each.text).random()))
    other = next((each for each in ring if each.answer != ring[-1].answer), None)
    if other is None:
        return []
    pairs = [(ring[-1], other)]
    for own, following in zip(ring[-2::-1], ring[:0:-1], strict=True):
        other = following if following.answer != own.answer else other
        pairs.append((own, other))
    return [(own, other) for own, other in reversed(pairs) if differ_in_a_token(own.answer, other.answer)]
