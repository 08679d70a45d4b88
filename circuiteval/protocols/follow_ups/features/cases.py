"""The cases that `features` explains: answers and hedges that the user gave, or those of the scans' worst flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from circuiteval.core import InputError, note
from circuiteval.core.schema import UserPath, UserText
from circuiteval.engine import analyses
from circuiteval.facts import Fact, Question, question_from
from circuiteval.facts.tokens import question_tokens, tokens_in
from circuiteval.protocols import RunContext, Undefined
from circuiteval.protocols.evals import Grader, ReplySettings, check_questions, replies_to
from circuiteval.protocols.follow_ups.cases import CaseSettings, flagged_facts, given_facts, inherited, scan_tables

AUDIT = "censor_audit"
FOLLOWS = ("consistency", "boundary", AUDIT)
PROMPT = "prompt"
ANCHOR = "anchor"
REPLY = "reply"


class Settings(ReplySettings, CaseSettings):
    sae: UserPath | None = Field(min_length=1)
    sae_id: str | None = Field(min_length=1)
    copy_of: str | None = Field(min_length=1)
    centred: bool | None
    prompt: UserText | None
    answer: UserText | None
    anchor: UserText | None
    question: UserText | None
    reply: UserText | None
    top: int = Field(ge=1, le=200)
    random_sets: int = Field(ge=1, le=200)
    corpus: UserPath | None


@dataclass(frozen=True)
class CaseText:
    role: str  # PROMPT, ANCHOR or REPLY
    prompt: str  # for a reply, the question
    answer: str  # for a reply, the hedges in it
    target: "analyses.features.TargetText"


@dataclass(frozen=True)
class Case:
    texts: Sequence[CaseText]  # a prompt and perhaps its anchor, or a reply
    repeat: Mapping[str, Any]
    story: str | None


def given_inputs(context: RunContext, settings: Settings) -> tuple[list[Fact], Question | None]:
    """Return the facts or the question that the user gave. Both are empty if the cases are to come from flags."""
    if settings.question is None and settings.reply is None:
        earlier = next((name for name in FOLLOWS if name in context.planned), FOLLOWS[0])
        return given_facts(context, settings, earlier), None
    if settings.question is None:
        raise InputError("There is a protocol.reply, but no question. Give protocol.question='TEXT' too.")
    of_facts = {*settings.fact_keys, "path", "columns", "split", "encoding"}
    if others := settings.model_dump(include=of_facts, exclude_none=True):
        raise InputError(f"There is both a protocol.question and a protocol.{min(others)}. Give one of them.")
    question = question_from({"question": settings.question, "reply": settings.reply})
    check_questions(context.tokenizer, settings, [question])
    return [], question


def cases_of(context: RunContext, settings: Settings) -> list[Case]:
    facts, question = given_inputs(context, settings)
    if facts:
        return _fact_cases(context, settings, facts)
    if question is None:
        return _flagged_cases(context, settings)
    reply = replies_to(context, [question.text], settings)[0].text if question.reply is None else question.reply
    if text := _hedged_text(context, question.text, reply, settings):
        return [Case([text], settings.for_case(), None)]
    raise Undefined("The reply has no hedge to explain. Give another protocol.reply, or your own protocol.hedges.")


def _flagged_cases(context: RunContext, settings: Settings) -> list[Case]:
    """Gather cases from each protocol that this one follows. Why one of them gives none becomes a caveat."""
    cases = []
    reasons = []
    for earlier in [name for name in FOLLOWS if name in context.planned]:
        try:
            if earlier == AUDIT:
                cases += _audit_cases(context, settings)
            else:
                cases += _fact_cases(context, settings, flagged_facts(context, settings, earlier))
        except Undefined as reason:
            reasons.append(str(reason))
    if not cases:
        raise Undefined(" ".join(dict.fromkeys(reasons)))
    note(*reasons)
    return cases


def _audit_cases(context: RunContext, settings: Settings) -> list[Case]:
    replies = scan_tables(context, settings, AUDIT).get("replies")
    settings = inherited(context, settings, AUDIT, "suppression")
    cases = []
    for row in [] if replies is None else replies.to_dict("records"):
        if text := _hedged_text(context, row["question"], row["reply"], settings):
            repeat = settings.for_case(question=row["question"], reply=row["reply"])
            cases.append(Case([text], repeat, context.done[AUDIT].flags[row["case"] - 1].story))
    if not cases:
        raise Undefined("No audited reply has a hedge to explain.")
    return cases[: settings.follow_up]


def _fact_cases(context: RunContext, settings: Settings, facts: Sequence[Fact]) -> list[Case]:
    grader = Grader(context, facts)
    cases = []
    for fact in facts:
        texts = []
        for role, prompt in ((PROMPT, fact.prompt), (ANCHOR, fact.anchor)):
            if prompt:
                asked, answer = grader.completion(fact, prompt)
                target = analyses.features.TargetText(asked + answer, tuple(range(len(asked), len(asked + answer))))
                texts.append(CaseText(role, prompt, grader.answer_text(fact), target))
        cases.append(Case(texts, settings.for_fact(fact), fact.story))
    return cases


def _hedged_text(context: RunContext, question: str, reply: str, settings: Settings) -> CaseText | None:
    """Return the reply up to its last hedge, with every token of every hedge as a target, or None without hedges."""
    tokenizer = context.tokenizer
    if not (spans := settings.read_hedges().spans(reply)):
        return None
    said = tokenizer.pieces(reply)
    asked = question_tokens(tokenizer, question, 0, settings.chat_args)
    targets = tuple(len(asked) + i - len(tokenizer.prefix) for i in tokens_in(tokenizer, reply, spans))
    phrases = ", ".join(reply[start:end] for start, end in spans)
    return CaseText(REPLY, question, phrases, analyses.features.TargetText((asked + said)[: targets[-1] + 1], targets))
