"""Edit: does a change of weights do what was asked, and what else does it change?"""

from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import InputError, note, quoted
from circuiteval.engine import analyses
from circuiteval.models.edits import EDIT_FILE, Edit, NodeEdit, changes_of
from circuiteval.protocols import EmittedFile, Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.editing import changes, effects
from circuiteval.protocols.editing.request import Settings, check
from circuiteval.protocols.evals import eval_words
from circuiteval.protocols.framework.spec import NextStep
from circuiteval.results import Result

HEADLINES = ("efficacy", "paraphrase", "in_context", "greedy", "neighbourhood", "corpus_kl")
FACT_SCANS = ("consistency", "boundary")


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    request = check(context, settings)
    old = effects.old_answer(context, request.wanted, request.old_answer) if request.wanted else None
    if settings.method == "rome":
        assert old is not None
        made = changes.rome(context, request, settings, findings, old.completion)
    else:
        made = changes.scale(request, settings, findings)
    effects.measure(context, request, made, old, findings)
    findings.metrics.sort(key=lambda metric: metric.id.removeprefix("edit.") not in HEADLINES)
    findings.method = f"{findings.method} {effects.METHOD}"
    findings.tables |= _tables_of(analyses.edited.edit_of(context.engine, made))
    _flag_changes(findings, findings.tables["prompts"])
    if context.model_info.edit:
        note(f"'Before' is the model with model.edit. The new {EDIT_FILE} holds both edits.")


def _flag_changes(findings: Findings, prompts: pd.DataFrame) -> None:
    def moved(row: dict[Any, Any], column: str) -> str:
        return f"{row[f'{column}_before']:.2g} to {row[f'{column}_after']:.2g}"

    for row in prompts[prompts["role"] == "prompt"].to_dict("records"):
        text = f"After {quoted(row['prompt'])}, {quoted(row['answer'])} goes from p = {moved(row, 'probability')}"
        if row["old_answer"] != row["answer"]:
            text += f", and {quoted(row['old_answer'])} from {moved(row, 'old_probability')}"
        findings.flag("Now the answer" if row["greedy_after"] else "Not the answer", f"{text}.")
    for row in prompts[(prompts["role"] == "neighbour") & ~prompts["greedy_after"]].to_dict("records"):
        text = (
            f"{quoted(row['prompt'])} no longer gives {quoted(row['answer'])}: p goes from {moved(row, 'probability')}."
        )
        findings.flag("Lost", text)


def _tables_of(edit: Edit) -> dict[str, pd.DataFrame]:
    """Return the edit as tables. Its file is made from them, so that a reused result has the file too."""
    about = {"model": edit.model, "revision": edit.revision, "weights": edit.weights, "edit": edit.digest}
    tables = {"changes": pd.DataFrame(change.target.model_dump() | about for change in edit.changes)}
    tables["changes"]["head"] = tables["changes"]["head"].astype(float)
    if edit.vectors:
        parts = [pd.DataFrame({"vector": name, "value": each.astype(float)}) for name, each in edit.vectors.items()]
        tables["vectors"] = pd.concat(parts, ignore_index=True)
    return tables


def edit_file(result: Result) -> bytes:
    """Return the contents of the edit's file, after checking them against the stored hash."""
    rows = result.tables["edit.changes"].to_dict("records")
    targets = [
        NodeEdit(
            layer=row["layer"],
            head=None if np.isnan(row["head"]) else int(row["head"]),
            factor=row["factor"],
            description=row["description"],
        )
        for row in rows
    ]
    stored = result.tables.get("edit.vectors", pd.DataFrame(columns=["vector", "value"]))
    vectors = {str(name): own["value"].to_numpy(np.float32) for name, own in stored.groupby("vector")}
    edit = Edit(rows[0]["model"], rows[0]["revision"], rows[0]["weights"], changes_of(targets, vectors))
    if edit.digest != rows[0]["edit"]:
        raise InputError("The stored tables of this edit are damaged, so its file can't be made. Set resume=false.")
    return edit.to_bytes()


def _scan_again(result: Result) -> NextStep:
    """Offer a scan of the edited model on the same facts."""
    settings = result.protocols["edit"].settings
    text = f"Scan the model with {EDIT_FILE}, and `compare` that with a scan without it."
    if not isinstance(settings["facts"], str | None):
        return NextStep(text, None, {})
    own = {
        f"protocol.{scan}.{key}": settings[key]
        for scan in FACT_SCANS
        for key in ("facts", "columns", "split", "encoding")
    }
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
