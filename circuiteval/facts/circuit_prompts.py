"""Turning facts into a circuit's prompts, for `prompts=facts`.

Each phrasing in which the model gets a fact right becomes a prompt. Another such fact, of the same domain and in the
same words, gives its counterfactual and its wrong answer.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from circuiteval.core import InputError, note_set_aside, validated
from circuiteval.core.seeds import named_generator
from circuiteval.facts import Fact, KeyedSettings, answer_tokens, in_domain, read_facts, source_of, subject_spans
from circuiteval.files.tables import TableSettings
from circuiteval.models import Tokenizer
from circuiteval.prompts import Prompt, Tokens
from circuiteval.prompts.tokenizing.answers import differ_in_a_token

FACTS_TASK = "facts"
SUBJECT = "SUBJECT"  # the name of the position of the subject's last token


@dataclass(frozen=True)
class FactTask:
    facts: Sequence[Fact]  # each with a subject and an answer
    source: object  # where they were read from, for messages


class Phrasing(NamedTuple):
    fact: Fact
    text: str
    template: str  # the text, with {} for the subject
    subject_end: int  # the offset of the subject's last character
    length: int  # in tokens
    answer: Tokens


def read_fact_task(path: str | None, settings: TableSettings, domain: str | None) -> FactTask:
    """Read the facts of a domain, and keep those that have a subject and an answer."""
    source = source_of(path, "facts.jsonl")
    layout = validated(KeyedSettings, settings.model_dump(include=set(TableSettings.model_fields)), "prompts.")
    facts = in_domain(read_facts(source, layout), domain)
    usable = [fact for fact in facts if fact.subject and fact.answer]
    if not usable:
        raise InputError("prompts=facts needs facts that have a `subject` and an `answer`. Add those fields.")
    if lacking := len(facts) - len(usable):
        note_set_aside(f"{lacking} of the {len(facts)} facts lack a subject or an answer, and were left out.")
    return FactTask(usable, source)


def phrasings_of(tokenizer: Tokenizer, facts: Iterable[Fact]) -> list[Phrasing]:
    """Return each fact's distinct phrasings that name its subject. A fact needs a subject and an answer to have any."""
    found = []
    for fact in facts:
        for text in dict.fromkeys(fact.templates.values()):
            if fact.subject and fact.answer and (spans := subject_spans(text, fact.subject)):
                ends = [0, *(end for span in spans for end in span), len(text)]
                template = "{}".join(text[start:end] for start, end in zip(ends[::2], ends[1::2], strict=True))
                answer = answer_tokens(tokenizer, text, fact.answer)
                found.append(Phrasing(fact, text, template, spans[-1][1] - 1, len(tokenizer.encode(text)), answer))
    return found


def grouped_by_wording(phrasings: Iterable[Phrasing]) -> dict[tuple[str, str], list[Phrasing]]:
    """Group the phrasings by domain and template, so that those of a group differ only in their subject."""
    groups: dict[tuple[str, str], list[Phrasing]] = defaultdict(list)
    for each in phrasings:
        groups[each.fact.domain, each.template].append(each)
    return groups


def paired(group: Sequence[Phrasing], seed: int) -> list[tuple[Phrasing, Phrasing]]:
    """Pair each phrasing with the next one in a ring that has another answer.

    In a ring, each answer is about as often the wrong one as the right one. The ring is sorted by length, so that few
    counterfactuals need aligning, and ties are in a seeded order.
    """
    ring = sorted(group, key=lambda each: (each.length, named_generator(seed, each.text).random()))
    if (other := next((each for each in ring if each.answer != ring[-1].answer), None)) is None:
        return []
    pairs = [(ring[-1], other)]
    for own, following in zip(ring[-2::-1], ring[:0:-1], strict=True):
        other = following if following.answer != own.answer else other
        pairs.append((own, other))
    return [(own, other) for own, other in reversed(pairs) if differ_in_a_token(own.answer, other.answer)]


def prompts_from(tokenizer: Tokenizer, phrasings: Iterable[Phrasing], seed: int) -> list[Prompt]:
    """Return a prompt for each phrasing that has a partner in the same words with another answer."""
    pairs = [pair for _, group in sorted(grouped_by_wording(phrasings).items()) for pair in paired(group, seed)]
    return [
        Prompt(
            own.text,
            (tokenizer.text_of(*own.answer),),
            (tokenizer.text_of(*other.answer),),
            other.text,
            template=own.template,
            positions={SUBJECT: own.subject_end},
            row=row,
            fact=f"{own.fact.subject}: {own.fact.answer}",
        )
        for row, (own, other) in enumerate(pairs, 1)
    ]
