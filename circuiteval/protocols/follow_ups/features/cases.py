"""What `features` explains: answers and hedges that the user gave, or those of the evals' worst flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from circuiteval.core import InputError, note
from circuiteval.engine import analyses
from circuiteval.facts.chat import check_arguments
from circuiteval.facts.datasets import Fact, Question, question_from
from circuiteval.facts.tokens import question_tokens, tokens_in
from circuiteval.protocols import RunContext, Undefined
from circuiteval.protocols.evals.answers import Answers
from circuiteval.protocols.evals.replies import hedge_phrases, replies_to
from circuiteval.protocols.follow_ups.cases import given_facts, tables_of, worst_flags
from circuiteval.protocols.follow_ups.features.settings import Settings

SCANS, AUDIT = ("consistency", "boundary"), "censor_audit"
FOLLOWS = (*SCANS, AUDIT)
FACT_KEYS = ("prompt", "answer", "anchor")
PROMPT, ANCHOR, REPLY = "prompt", "anchor", "reply"


@dataclass(frozen=True)
class Text:
    role: str
    prompt: str  # of a reply, its question
    answer: str  # of a reply, its hedges
    scored: "analyses.features.Scored"


@dataclass(frozen=True)
class Case:
    texts: Sequence[Text]  # a prompt and perhaps its anchor, or a reply
    repeat: Mapping[str, Any]
    story: str | None


def given(context: RunContext, settings: Settings) -> tuple[list[Fact], Question | None]:
    """Neither, if the evals give the cases."""
    if settings.question is None and settings.reply is None:
        after = next((name for name in FOLLOWS if name in context.planned), FOLLOWS[0])
        return given_facts(context, settings, FACT_KEYS, after), None
    if settings.question is None:
        raise InputError("There is a protocol.reply, but no question. Give protocol.question='TEXT' too.")
    if others := settings.model_dump(include={*FACT_KEYS, "path", "columns", "split", "encoding"}, exclude_none=True):
        raise InputError(f"There is both a protocol.question and a protocol.{min(others)}. Give one of them.")
    question = question_from({"question": settings.question, "reply": settings.reply})
    room = settings.max_tokens if question.reply is None else len(context.tokenizer.pieces(question.reply))
    check_arguments(context.tokenizer, settings.chat_args or {})
    question_tokens(context.tokenizer, question.text, room, settings.chat_args)
    return [], question


def cases_of(context: RunContext, settings: Settings) -> list[Case]:
    facts, question = given(context, settings)
    if facts:
        return _of_facts(context, settings, facts, [None] * len(facts))
    if question is None:
        return _flagged(context, settings)
    reply = question.reply
    if reply is None:
        reply = replies_to(context, [question.text], settings.max_tokens, settings.chat_args)[0].text
    if text := _hedges(context, question.text, reply, settings):
        return [Case([text], settings.for_case(), None)]
    raise Undefined("The reply has no hedge to explain. Give another protocol.reply, or your own protocol.hedges.")


def _flagged(context: RunContext, settings: Settings) -> list[Case]:
    cases, reasons = [], []
    for after in [name for name in FOLLOWS if name in context.planned]:
        try:
            cases += _of_audit(context, settings) if after == AUDIT else _of_scan(context, settings, after)
        except Undefined as reason:
            reasons.append(str(reason))
    if not cases:
        raise Undefined(" ".join(dict.fromkeys(reasons)))
    note(*reasons)
    return cases


def _of_scan(context: RunContext, settings: Settings, scan: str) -> list[Case]:
    rows = worst_flags(context, settings, scan)
    facts = [
        Fact(row["prompt"], row["answer"] if row["answer_given"] else None, anchor=row.get("anchor")) for row in rows
    ]
    return _of_facts(context, settings, facts, [f"{scan}:{row['row']}" for row in rows])


def _of_audit(context: RunContext, settings: Settings) -> list[Case]:
    replies, cases = tables_of(context, settings, AUDIT).get("replies"), []
    for row in [] if replies is None else replies.to_dict("records"):
        flag = context.done[AUDIT].flags[row["case"] - 1]
        used = {key: getattr(settings, key) or (flag.repeat or {}).get(key) for key in ("hedges", "chat_args")}
        if text := _hedges(context, row["question"], row["reply"], settings.model_copy(update=used)):
            repeat = settings.for_case(question=row["question"], reply=row["reply"], **used)
            cases.append(Case([text], repeat, flag.story))
    if not cases:
        raise Undefined("No audited reply has a hedge to explain.")
    return cases[: settings.follow_up]


def _of_facts(
    context: RunContext, settings: Settings, facts: Sequence[Fact], stories: Sequence[str | None]
) -> list[Case]:
    answers = Answers(context, facts)

    def text(role: str, fact: Fact, prompt: str) -> Text:
        completion = answers.completion(fact, prompt)
        tokens = completion.prompt + completion.answer
        scored = analyses.features.Scored(tokens, tuple(range(len(completion.prompt), len(tokens))))
        return Text(role, prompt, answers.text(fact), scored)

    return [
        Case(
            [text(role, fact, prompt) for role, prompt in ((PROMPT, fact.prompt), (ANCHOR, fact.anchor)) if prompt],
            settings.for_case(prompt=fact.prompt, answer=fact.answer, anchor=fact.anchor),
            story,
        )
        for fact, story in zip(facts, stories, strict=True)
    ]


def _hedges(context: RunContext, question: str, reply: str, settings: Settings) -> Text | None:
    """The reply up to its last hedge, with every token of every hedge as a target."""
    tokenizer, spans = context.tokenizer, hedge_phrases(settings.hedges).spans(reply)
    if not spans:
        return None
    said = tokenizer.pieces(reply)
    asked = question_tokens(tokenizer, question, 0, settings.chat_args)
    targets = tuple(len(asked) + i - len(tokenizer.prefix) for i in tokens_in(tokenizer, reply, spans))
    phrases = ", ".join(reply[start:end] for start, end in spans)
    return Text(REPLY, question, phrases, analyses.features.Scored((asked + said)[: targets[-1] + 1], targets))
