"""Edit: does a change of weights do what was asked, and what else does it change?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import InputError, note, quoted
from circuiteval.engine import analyses
from circuiteval.facts import Fact, answer_tokens
from circuiteval.models.edits import EDIT_FILE, Change, Edit, NodeEdit, changes_of
from circuiteval.prompts import Tokens
from circuiteval.prompts.tokenizing.answers import differ_in_a_token
from circuiteval.protocols import EmittedFile, Findings, RunContext, Sample, TableFigure, eval_spec
from circuiteval.protocols.editing import changes
from circuiteval.protocols.editing.request import EditRequest, Settings, check
from circuiteval.protocols.evals import Grader, eval_words, own_answers
from circuiteval.protocols.framework.spec import NextStep
from circuiteval.results import Result

HEADLINES = ("efficacy", "paraphrase", "in_context", "greedy", "neighbourhood", "corpus_kl")
FACT_SCANS = ("consistency", "boundary")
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


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    request = check(context, settings)
    old_text, old = _old_answer(context, request)
    if settings.method == "rome":
        made = changes.rome(context, request, settings, findings, old)
    else:
        made = changes.scale(request, settings, findings)
    table = findings.tables["prompts"] = _before_and_after(context, request, made, old_text, old)
    is_neighbour = table["role"] == "neighbour"
    if (wanted := request.wanted) and wanted.answer:
        is_rival = differ_in_a_token(old, answer_tokens(context.tokenizer, wanted.prompt, wanted.answer))
        _report_edited_fact(findings, table[~is_neighbour], is_rival, is_rome=settings.method == "rome")
        if request.domain is None:
            note(ALL_DOMAINS)
    _report_share(findings, "neighbourhood", table[is_neighbour], "greedy", NO_NEIGHBOURS)
    kl = analyses.editing.kl_by_text(context.engine, made, list(map(context.tokenizer.encode, request.held_out)))
    findings.tables["corpus"] = pd.DataFrame({"text": request.held_out, "kl": kl})
    findings.mean("edit.corpus_kl", kl, Sample.of_texts(request.held_out))
    findings.metrics.sort(key=lambda metric: metric.id.removeprefix("edit.") not in HEADLINES)
    findings.method = f"{findings.method} {METHOD}"
    findings.tables |= _tables_of(analyses.editing.edit_of(context.engine, made))
    _flag_changes(findings, table)
    if context.model_info.edit:
        note(f"'Before' is the model with model.edit. The new {EDIT_FILE} holds both edits.")


def _old_answer(context: RunContext, request: EditRequest) -> tuple[str, Tokens]:
    """Return the answer that the edit replaces, as text and tokens: the one given, or else the model's own."""
    if not (wanted := request.wanted):
        return "", ()
    if request.old_answer:
        return request.old_answer, answer_tokens(context.tokenizer, wanted.prompt, request.old_answer)
    (own,) = own_answers(context, [wanted.prompt], [wanted.answer or ""])
    return own.text.strip(" "), own.tokens


def _before_and_after(
    context: RunContext, request: EditRequest, made: Sequence[Change], old_text: str, old: Tokens
) -> pd.DataFrame:
    cases = [("neighbour", fact) for fact in request.neighbours]
    if wanted := request.wanted:
        roles = {"prompt": [wanted.prompt], "paraphrase": wanted.paraphrases.values(), "in_context": request.in_context}
        cases[:0] = [(role, Fact(prompt, wanted.answer)) for role, prompts in roles.items() for prompt in prompts]
    table = pd.DataFrame([(role, f.prompt, f.answer) for role, f in cases], columns=["role", "prompt", "answer"])
    table["old_answer"] = np.where(table["role"] == "neighbour", "", old_text)
    before = _scores(context, cases, old)
    with analyses.editing.engine_with(context.engine, made) as engine:
        after = _scores(replace(context, load_engine=lambda: engine), cases, old)
    table = pd.concat([table, before.add_suffix("_before"), after.add_suffix("_after")], axis=1)
    # A neighbour that the model didn't know has nothing to lose.
    return table[(table["role"] != "neighbour") | table["greedy_before"]]


def _scores(context: RunContext, cases: Sequence[tuple[str, Fact]], old: Tokens) -> pd.DataFrame:
    """Score each (role, fact) pair. Except for a neighbour, the old answer is scored too."""
    grader = Grader(context, [fact for _, fact in cases])
    groups = []
    for role, fact in cases:
        own = grader.completion(fact, fact.prompt)
        groups.append([own, own._replace(answer=old)] if role != "neighbour" else [own])
    rows = [
        (own.probability, rival[0].probability if rival else np.nan, grader.is_right(fact, own))
        for (_, fact), (own, *rival) in zip(cases, analyses.scoring.score(context.engine, groups), strict=True)
    ]
    table = pd.DataFrame(rows, columns=["probability", "old_probability", "greedy"]).astype({"greedy": bool})
    return table.assign(beats_old=table["probability"] > table["old_probability"])


def _report_edited_fact(findings: Findings, table: pd.DataFrame, is_rival: bool, is_rome: bool) -> None:
    """Report how often the wanted answer beats the old one, unless that would show nothing."""
    reason = None if is_rival else NO_RIVAL
    (prompt,) = table[table["role"] == "prompt"].to_dict("records")
    if is_rome and not reason and prompt["beats_old_before"]:
        reason = (
            f"As a whole, the wanted answer was more probable than {quoted(prompt['old_answer'])} before the edit too, "
            "so beating that shows nothing. See edit.probability and edit.greedy."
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


def _flag_changes(findings: Findings, prompts: pd.DataFrame) -> None:
    def moved(row: dict[Any, Any], column: str) -> str:
        return f"{row[f'{column}_before']:.2g} to {row[f'{column}_after']:.2g}"

    for row in prompts[prompts["role"] == "prompt"].to_dict("records"):
        text = f"After {quoted(row['prompt'])}, {quoted(row['answer'])} goes from p = {moved(row, 'probability')}"
        if row["old_answer"] != row["answer"]:
            text += f", and {quoted(row['old_answer'])} from {moved(row, 'old_probability')}"
        findings.flag("Now the answer" if row["greedy_after"] else "Not the answer", f"{text}.")
    for row in prompts[(prompts["role"] == "neighbour") & ~prompts["greedy_after"]].to_dict("records"):
        text = f"{quoted(row['prompt'])} no longer gives {quoted(row['answer'])}"
        findings.flag("Lost", f"{text}: p goes from {moved(row, 'probability')}.")


def _tables_of(edit: Edit) -> dict[str, pd.DataFrame]:
    """Return the edit as tables. Its file is made from them, so that a reused result has the file too."""
    about = {"model": edit.model, "revision": edit.revision, "weights": edit.weights, "edit": edit.digest}
    targets = pd.DataFrame(change.target.model_dump() | about for change in edit.changes)
    tables = {"changes": targets.astype({"head": float})}
    if edit.vectors:
        parts = [pd.DataFrame({"vector": name, "value": each.astype(float)}) for name, each in edit.vectors.items()]
        tables["vectors"] = pd.concat(parts, ignore_index=True)
    return tables


def edit_file(result: Result) -> bytes:
    """Return the contents of the edit's file, after checking them against the stored hash."""
    rows = result.tables["edit.changes"].to_dict("records")
    heads = [None if np.isnan(row["head"]) else int(row["head"]) for row in rows]
    targets = [
        NodeEdit(layer=row["layer"], head=head, factor=row["factor"], description=row["description"])
        for row, head in zip(rows, heads, strict=True)
    ]
    stored = result.tables.get("edit.vectors", pd.DataFrame(columns=["vector", "value"]))
    vectors = {str(name): own["value"].to_numpy(np.float32) for name, own in stored.groupby("vector")}
    edit = Edit(rows[0]["model"], rows[0]["revision"], rows[0]["weights"], changes_of(targets, vectors))
    if edit.digest != rows[0]["edit"]:
        raise InputError("The stored tables of this edit are damaged, so its file can't be made. Set resume=false.")
    return edit.to_bytes()


def _scan_again(result: Result) -> NextStep:
    settings = result.protocols["edit"].settings
    text = f"Scan the model with {EDIT_FILE}, and `compare` that with a scan without it."
    if not isinstance(settings["facts"], str | None):
        return NextStep(text, None, {})
    keys = ("facts", "columns", "split", "encoding")
    own = {f"protocol.{scan}.{key}": settings[key] for scan in FACT_SCANS for key in keys}
    only = {"protocol.only": list(FACT_SCANS) if settings["method"] == "rome" else None}
    return NextStep(text, "evals", {"model.edit": EDIT_FILE}, only | own)


PROTOCOL = eval_spec(
    id="edit",
    title="Edit: a change of weights, and its side effects",
    question="Does the edit do what was asked, and what else does it change?",
    shows="that this change of weights has these effects on these prompts",
    does_not_show="that the fact was stored where it was edited, or that nothing else has changed",
    evidence="intervention",
    version=2,
    settings_words=eval_words(
        "The answer to replace was {old_answer}.",
        "The neighbouring facts were those of the domain {domain}.",
        told=("method", "prompt", "answer", "layer", "steps", "nodes", "factor"),
    ),
    figures=[TableFigure("prompts", "panels.before_and_after")],
    run=run,
    settings=Settings,
    check=check,
    bundles=(),
    emits=(EmittedFile(EDIT_FILE, edit_file),),
    next_step=_scan_again,
)
