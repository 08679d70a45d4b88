"""Listing the facts that a model doesn't know, and flagging those that it gets confidently wrong."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import note, note_set_aside, quoted
from circuiteval.facts.matching import Matcher, is_part_of_answer, is_whole_name
from circuiteval.facts.records import Fact
from circuiteval.facts.tokens import with_lead_in
from circuiteval.protocols import Findings, RunContext, Sample
from circuiteval.protocols.evals.answers import own_answers
from circuiteval.protocols.evals.fact_scans import ScanSettings
from circuiteval.protocols.evals.flag_steps import FactSteps, story_of
from circuiteval.results import Flag


def report_unknown(
    context: RunContext,
    settings: ScanSettings,
    findings: Findings,
    facts: Sequence[Fact],
    known: Sequence[bool],
    steps: FactSteps,
) -> None:
    """Report the share of facts that the model knows, and what it answers for the others."""
    given = [(fact, knows) for fact, knows in zip(facts, known, strict=True) if fact.answer]
    if lacking := len(facts) - len(given):
        note(f"{lacking} of {len(facts)} facts have no answer, so the model's own stands in, right or wrong.")
    if given:
        shares = np.array([knows for _, knows in given])
        findings.mean(f"{findings.protocol}.known", shares, Sample.of_texts(fact.prompt for fact, _ in given))
    unknown = {fact.row: fact for fact, knows in given if not knows}
    if not unknown:
        return

    ask = partial(_answer_rows, context, settings.confidently_wrong, Matcher(facts))
    rows = ask(list(unknown.values()))
    # A wrong answer may only come from the subject's being the first token.
    again = [
        replace(fact, prompt=text)
        for fact in unknown.values()
        if rows[fact.row]["confidently_wrong"] and (text := with_lead_in(context.tokenizer, fact.prompt, fact.subject))
    ]
    table = pd.DataFrame((rows | ask(again)).values())
    findings.tables["unknown"] = table
    for _, row in table[table["confidently_wrong"]].sort_values("own_probability", ascending=False).iterrows():
        fact = unknown[row["row"]]
        own_answer = f"{quoted(row['own_answer'])} (p = {row['own_probability']:.2f})"
        text = f"{quoted(row['prompt'])} gives {own_answer}, not {quoted(fact.answer)}."
        trace = steps.trace("Trace the model's own answer", row["prompt"], None, fact.subject, None)
        offered = trace + steps.discover(fact) + steps.edit(fact, row["prompt"])
        findings.flags.append(
            Flag(text, "Confidently wrong", story=story_of(findings.protocol, fact.row), steps=offered)
        )
    if len(special := table[table["special_token"]]):
        note(
            f"For {len(special)} of the unknown facts the model writes a special token in place of an answer, as in "
            f"{quoted(special['completion'].iloc[0])}. It may need another way of asking: see chat and chat_args."
        )
    summary = f"{len(unknown)} of {len(facts)} facts are unknown to the model, and kept out of the means."
    note_set_aside(f"{summary} The table “unknown” lists them.", summary)


def _answer_rows(
    context: RunContext, confident_above: float, matcher: Matcher, facts: Sequence[Fact]
) -> dict[int, dict[str, Any]]:
    """Ask the facts, and return their rows of the table `unknown` by row number."""
    answers = own_answers(context, [fact.prompt for fact in facts], [fact.answer or "" for fact in facts])
    rows = {}
    for fact, own in zip(facts, answers, strict=True):
        in_part = is_part_of_answer(fact, own.text) and is_whole_name(own.said, 0, len(own.text))
        mentioned = in_part or matcher.mentions(fact, own.said)
        rows[fact.row] = {
            "row": fact.row,
            "domain": fact.domain,
            "prompt": fact.prompt,
            "answer": fact.answer,
            "own_answer": own.text,
            "own_probability": own.probability,
            "completion": own.completion,
            "mentions_answer": mentioned,
            "confidently_wrong": own.probability > confident_above and not (mentioned or own.special),
            "special_token": own.special,
        }
    return rows
