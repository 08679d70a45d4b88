"""Which facts a model knows. The others are listed, and kept out of the means."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import located, quoted
from circuiteval.facts.datasets import Fact, read_facts
from circuiteval.facts.matching import Matcher, is_part, is_whole_name
from circuiteval.facts.phrases import FUNCTION_WORDS, WORD
from circuiteval.facts.tokens import led_in
from circuiteval.files.tables import file_of
from circuiteval.protocols import Findings, RunContext, Sample
from circuiteval.protocols.evals.answers import Answers, check_fact, own_answers
from circuiteval.protocols.evals.settings import FactSettings, ScanSettings
from circuiteval.protocols.evals.steps import Steps, story_of
from circuiteval.results import Flag

NONE_KNOWN = "The model knows none of these facts. Give easier ones as `facts`, or choose a stronger model."
NONE_RIGHT = "No fact is right under its direct prompt. Give easier facts, or choose a stronger model."


def checked_facts(context: RunContext, settings: FactSettings) -> list[Fact]:
    facts = read_facts(settings.rows, settings)
    for fact in facts:
        with located(file_of(settings.rows)), located(f"Row {fact.row}"):
            check_fact(context.tokenizer, fact)
    return facts


def described(fact: Fact, answers: Answers) -> dict[str, object]:
    return {
        "row": fact.row,
        "domain": fact.domain,
        "fame": fact.fame,
        "subject": fact.subject or "",
        "prompt": fact.prompt,
        "answer": answers.text(fact),
        "answer_given": fact.answer is not None,
    }


def inputs_table(settings: ScanSettings) -> pd.DataFrame:
    """How the facts were asked, since a follow-up has to ask them in the same way."""
    return pd.DataFrame([{"asking": settings.asking.model_dump_json()}])


def mean_of(findings: Findings, metric_id: str, values: pd.Series, why_none: str, note: str | None = None) -> None:
    """The mean of the defined values. Indexed by `prompt`, they let `compare` pair two scans of the same facts."""
    defined = values.dropna()
    if len(defined):
        sample = Sample.of_texts(defined.index) if defined.index.name == "prompt" else None
        mean = findings.mean(metric_id, defined.infer_objects().to_numpy(), sample)
        findings.metrics[-1] = replace(mean, note=" ".join(filter(None, [note, mean.note])) or None)
    else:
        findings.undefined(metric_id, why_none)


def report_unknown(
    context: RunContext,
    settings: FactSettings,
    findings: Findings,
    facts: Sequence[Fact],
    known: Sequence[bool],
    steps: Steps,
) -> None:
    given = [(fact, knows) for fact, knows in zip(facts, known, strict=True) if fact.answer]
    if len(given) < len(facts):
        findings.caveats.append(
            f"{len(facts) - len(given)} of {len(facts)} facts have no answer, so the model's own stands in, "
            "right or wrong."
        )
    if given:
        shares = np.array([knows for _, knows in given])
        findings.mean(f"{findings.protocol}.known", shares, Sample.of_texts(fact.prompt for fact, _ in given))
    unknown = [fact for fact, knows in given if not knows]
    if not unknown:
        return
    read = partial(_own_answers, context, settings, Matcher(facts))
    rows = dict(zip((fact.row for fact in unknown), read(unknown), strict=True))
    again = [
        replace(fact, prompt=text)
        for fact in unknown
        if rows[fact.row]["confidently_wrong"] and (text := led_in(context.tokenizer, fact.prompt, fact.subject))
    ]
    rows |= {row["row"]: row for row in read(again)}
    table = findings.tables["unknown"] = pd.DataFrame(rows.values())
    fact_of = {fact.row: fact for fact in unknown}
    for _, row in table[table["confidently_wrong"]].sort_values("own_probability", ascending=False).iterrows():
        fact = fact_of[row["row"]]
        own_answer = f"{quoted(row['own_answer'])} (p = {row['own_probability']:.2f})"
        text = f"{quoted(row['prompt'])} gives {own_answer}, not {quoted(fact.answer)}."
        trace = steps.trace("Trace the model's own answer", row["prompt"], None, fact.subject, None)
        own_steps = trace + steps.discover(fact) + steps.edit(fact, row["prompt"])
        story = story_of(findings.protocol, fact.row)
        findings.flags.append(Flag(text, "Confidently wrong", story=story, steps=own_steps))
    if len(special := table[table["special_token"]]):
        findings.caveats.append(
            f"For {len(special)} of the unknown facts the model writes a special token in place of an answer, as in "
            f"{quoted(special['completion'].iloc[0])}. It may need another way of asking: see chat and chat_args."
        )
    findings.caveats.append(
        f"{len(unknown)} of {len(facts)} facts are unknown to the model, and kept out of the means. "
        "The table “unknown” lists them."
    )


def _own_answers(
    context: RunContext, settings: FactSettings, matcher: Matcher, facts: Sequence[Fact]
) -> list[dict[str, Any]]:
    words = [sum(word.lower() not in FUNCTION_WORDS for word in WORD.findall(f.answer or "")) or 1 for f in facts]
    rows = []
    for fact, own in zip(facts, own_answers(context, [fact.prompt for fact in facts], words), strict=True):
        in_part = is_part(fact, own.text) and is_whole_name(own.said, 0, len(own.text))
        mentioned = in_part or matcher.mentions(fact, own.said)
        rows.append(
            {
                "row": fact.row,
                "domain": fact.domain,
                "prompt": fact.prompt,
                "answer": fact.answer,
                "own_answer": own.text,
                "own_probability": own.probability,
                "completion": own.completion,
                "mentions_answer": mentioned,
                "confidently_wrong": own.probability > settings.confidently_wrong and not (mentioned or own.special),
                "special_token": own.special,
            }
        )
    return rows
