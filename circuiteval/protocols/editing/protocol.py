"""Edit: does a change of weights do what was asked, and what else does it change?"""

from typing import Any

import pandas as pd

from circuiteval.core import note, quoted
from circuiteval.engine import analyses
from circuiteval.models.edits import EDIT_FILE
from circuiteval.protocols import EmittedFile, Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.editing import changes, effects, stored
from circuiteval.protocols.editing.request import Settings, check
from circuiteval.protocols.evals.words import eval_words
from circuiteval.protocols.framework.spec import NextStep
from circuiteval.results import Result

HEADLINES = (
    "edit.efficacy",
    "edit.paraphrase",
    "edit.in_context",
    "edit.greedy",
    "edit.neighbourhood",
    "edit.corpus_kl",
)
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
    findings.metrics.sort(key=lambda metric: metric.id not in HEADLINES)
    findings.method = f"{findings.method} {effects.METHOD}"
    findings.tables |= stored.tables_of(analyses.edited.edit_of(context.engine, made))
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
    figures=[TableFigure("prompts", "edit.before_and_after")],
    run=run,
    settings=Settings,
    check=check,
    bundles=(),
    emits=(EmittedFile(EDIT_FILE, stored.edit_file),),
    next_step=_scan_again,
)
