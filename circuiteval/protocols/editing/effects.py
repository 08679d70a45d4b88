"""Measuring an edit's effects on its own prompt, on its paraphrases, on other facts, and on other text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from circuiteval.core import note, quoted
from circuiteval.engine import analyses
from circuiteval.facts import Fact, answer_tokens
from circuiteval.models.edits import Change
from circuiteval.prompts.tokenizing.answers import differ_in_a_token
from circuiteval.protocols import Findings, RunContext, Sample
from circuiteval.protocols.editing.request import EditRequest
from circuiteval.protocols.evals import Grader, own_answers

TIMES = {"after": "", "before": "_before"}  # each with the suffix of its metrics' ids
ONE_PROMPT = "One prompt has no interval. edit.in_context repeats it behind held-out sentences."
NO_RIVAL = (
    "The old answer and the wanted one are the same, or one begins the other, so neither can beat the other. "
    "See edit.probability and edit.greedy, or give protocol.old_answer."
)
ALL_DOMAINS = (
    "This prompt isn't among the facts, so its neighbours are those of all domains, most of which an edit easily "
    "leaves alone. Name its domain with protocol.domain."
)
NO_PARAPHRASES = "The facts have no other phrasing of this prompt. Give it with its paraphrases as protocol.facts."
METHOD = (
    "A prompt counts as changed if the wanted answer, as a whole, is more probable than the old one. Of the other "
    "facts whose greedy completion was right, the neighbourhood score is the share for which it is still right. The "
    "corpus KL is KL(unedited ‖ edited) of the next token, averaged within and then over held-out sentences."
)
NO_NEIGHBOURS = "The model knew no other fact to check. Give easier ones as protocol.facts."


@dataclass(frozen=True)
class OldAnswer:
    text: str
    completion: "analyses.scoring.Completion"  # of the edited prompt
    is_rival: bool  # whether it differs from the wanted answer in some token, so that one can beat the other


def old_answer(context: RunContext, wanted: Fact, given: str | None) -> OldAnswer:
    """Return the answer that the edit replaces: the one given, or else the model's own."""
    tokenizer = context.tokenizer
    prompt = wanted.prompt
    assert wanted.answer
    if given:
        text = given
        tokens = answer_tokens(tokenizer, prompt, given)
    else:
        (own,) = own_answers(context, [prompt], [wanted.answer])
        text = own.text.strip(" ")
        tokens = own.tokens
    is_rival = differ_in_a_token(tokens, answer_tokens(tokenizer, prompt, wanted.answer))
    return OldAnswer(text, analyses.scoring.Completion(tokenizer.encode(prompt), tokens), is_rival)


def measure(
    context: RunContext, request: EditRequest, changes: Sequence[Change], old: OldAnswer | None, findings: Findings
) -> None:
    """Score the prompts and the held-out corpus before and after the changes, and report the metrics."""
    cases = [("neighbour", fact) for fact in request.neighbours]
    if wanted := request.wanted:
        roles = {"prompt": [wanted.prompt], "paraphrase": wanted.paraphrases.values(), "in_context": request.in_context}
        cases[:0] = [(role, Fact(prompt, wanted.answer)) for role, prompts in roles.items() for prompt in prompts]
    table = pd.DataFrame(
        [(role, fact.prompt, fact.answer) for role, fact in cases], columns=["role", "prompt", "answer"]
    )
    table["old_answer"] = np.where(table["role"] == "neighbour", "", old.text if old else "")
    before = _scores(context, cases, old)
    with analyses.edited.engine_with(context.engine, changes) as engine:
        after = _scores(replace(context, load_engine=lambda: engine), cases, old)
    table = pd.concat([table, before.add_suffix("_before"), after.add_suffix("_after")], axis=1)
    # A neighbour that the model didn't know has nothing to lose.
    table = table[(table["role"] != "neighbour") | table["greedy_before"]]
    findings.tables["prompts"] = table

    if old:
        _report_edited_fact(findings, table[table["role"] != "neighbour"], old, is_rome=not request.nodes)
    neighbours = table[table["role"] == "neighbour"]
    _report_share(findings, "neighbourhood", neighbours, "greedy", NO_NEIGHBOURS)
    if request.wanted and request.domain is None:
        note(ALL_DOMAINS)
    kl = analyses.edited.kl_by_text(context.engine, changes, list(map(context.tokenizer.encode, request.held_out)))
    findings.tables["corpus"] = pd.DataFrame({"text": request.held_out, "kl": kl})
    findings.mean("edit.corpus_kl", kl, Sample.of_texts(request.held_out))


def _scores(context: RunContext, cases: Sequence[tuple[str, Fact]], old: OldAnswer | None) -> pd.DataFrame:
    """Score each (role, fact) pair. Except for a neighbour, the old answer is scored too."""
    grader = Grader(context, [fact for _, fact in cases])
    groups = []
    for role, fact in cases:
        own = grader.completion(fact, fact.prompt)
        groups.append([own, own._replace(answer=old.completion.answer)] if old and role != "neighbour" else [own])
    rows = [
        (own.probability, rival[0].probability if rival else np.nan, grader.is_right(fact, own))
        for (_, fact), (own, *rival) in zip(cases, analyses.scoring.score(context.engine, groups), strict=True)
    ]
    table = pd.DataFrame(rows, columns=["probability", "old_probability", "greedy"]).astype({"greedy": bool})
    return table.assign(beats_old=table["probability"] > table["old_probability"])


def _report_edited_fact(findings: Findings, table: pd.DataFrame, old: OldAnswer, is_rome: bool) -> None:
    """Report how often the wanted answer beats the old one, unless there is a `reason` why that shows nothing."""
    reason = None if old.is_rival else NO_RIVAL
    (prompt,) = table[table["role"] == "prompt"].to_dict("records")
    if is_rome and not reason and prompt["beats_old_before"]:
        reason = (
            f"As a whole, the wanted answer was more probable than {quoted(old.text)} before the edit too, so beating "
            "that shows nothing. See edit.probability and edit.greedy."
        )
    for time, suffix in TIMES.items():
        beats = np.nan if reason else prompt[f"beats_old_{time}"]
        findings.exact(f"edit.efficacy{suffix}", beats, reason, n=1, note=None if reason else ONE_PROMPT)
    for role in ("paraphrase", "in_context"):
        rows = table[table["role"] == role]
        _report_share(findings, role, rows[:0] if reason else rows, "beats_old", reason or NO_PARAPHRASES)
    _report_share(findings, "greedy", table[table["role"] != "in_context"], "greedy", "")
    for time, suffix in TIMES.items():
        findings.exact(f"edit.probability{suffix}", prompt[f"probability_{time}"], n=1)


def _report_share(findings: Findings, name: str, rows: pd.DataFrame, column: str, why_none: str) -> None:
    """Report the share of the rows in which a column is true, after the edit and before it."""
    for time, suffix in TIMES.items():
        if len(rows):
            values = rows[f"{column}_{time}"].to_numpy(bool)
            findings.mean(f"edit.{name}{suffix}", values, Sample.of_texts(rows["prompt"]))
        else:
            findings.undefined(f"edit.{name}{suffix}", why_none)
