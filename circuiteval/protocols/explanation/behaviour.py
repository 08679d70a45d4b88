"""Behaviour: whether the model can do the task at all. It needs no circuit, and ablates nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from circuiteval.core import Schema, counted, note, quoted
from circuiteval.engine import analyses
from circuiteval.facts.circuit_prompts import FACTS_TASK
from circuiteval.models.token_labels import token_label
from circuiteval.protocols import Findings, Needs, ProtocolSpec, RunContext, TableFigure, TableListing
from circuiteval.protocols.framework.runs import Runs, cannot_do_task, gap_sign
from circuiteval.stats import mean_with_interval

WORST_PROMPTS = 8
ANSWERS_SHOWN = 3


def run(context: RunContext, settings: Schema, findings: Findings) -> None:
    items = context.prompts.items
    own = analyses.predictions.predict(context.engine, items)
    figures = {"top1": own.top1 > 0, "accuracy": own.ld > 0, "ld": own.ld}
    if context.prompts.has_counterfactuals:
        swapped = [replace(item, tokens=item.counterfactual or ()) for item in items]
        other = analyses.predictions.predict(context.engine, swapped)
        figures |= {"top1_counterfactual": other.top1 > 0, "accuracy_counterfactual": other.ld > 0}
        figures["ld_counterfactual"] = other.ld
    for name, values in figures.items():
        findings.mean(f"BEHAVIOUR.{name}", values, context.sample)

    said = np.array([token_label(context.tokenizer, *tokens) for tokens in own.said], dtype=object)
    findings.tables["prompts"] = context.prompt_table({"said": said, **figures})
    findings.tables["templates"] = _by_template(context, figures)

    if context.task_name == FACTS_TASK:
        note("These are only the phrasings that the model gets right. +protocol=consistency asks it all the facts.")
    reason = cannot_do_task(own.ld, context.sample, context.seed)
    findings.reading = "can't do the task" if reason else "prefers the answer"
    if reason:
        note(reason)
    elif "ld_counterfactual" in figures and not _is_lowered(context, own.ld, figures["ld_counterfactual"]):
        note(
            "LD isn't clearly lower on the counterfactuals, so an ablation that draws on them may remove nothing. "
            "Change the cue for the answer in them."
        )


def _is_lowered(context: RunContext, ld: np.ndarray, on_counterfactuals: np.ndarray) -> bool:
    # Nothing is ablated here, so the run on the counterfactuals takes the place of the empty run.
    runs = Runs(full={"ld": ld}, empty={"ld": on_counterfactuals}, by_kind={})
    return gap_sign(runs, context.sample, context.seed) > 0


def _by_template(context: RunContext, figures: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return each figure's mean and interval for each template, from the lowest LD up."""
    templates = pd.Series([item.prompt.template for item in context.prompts.items])
    rows = []
    for template, own in templates.groupby(templates).indices.items():
        row = {"template": template, "n": len(own)}
        for name, values in figures.items():
            row |= mean_with_interval(name, values[own], context.seed, context.sample.only(np.asarray(own)))
        rows.append(row)
    return pd.DataFrame(rows).sort_values("ld", kind="stable", ignore_index=True)


def _worst_prompts(prompts: pd.DataFrame) -> list[str]:
    """Return a line for each of the lowest LDs among the prompts at which the model says something else."""
    worst = prompts[~prompts["top1"].astype(bool)].nsmallest(WORST_PROMPTS, "ld")
    return [
        f"Row {row['row']}, LD {row['ld']:.2f}: after {quoted(row['prompt'])} it says {quoted(row['said'])}, "
        f"and not {_some_answers(row['answer'])}."
        for row in worst.to_dict("records")
    ]


def _some_answers(joined: str) -> str:
    answers = joined.split("|")
    if len(answers) <= ANSWERS_SHOWN:
        return quoted(joined)
    return f"{quoted(answers[0])} or one of {counted(len(answers) - 1, 'other')}"


PROTOCOL = ProtocolSpec(
    id="behaviour",
    title="Behaviour: the task without a circuit",
    question="Can the model do the task?",
    shows="whether the model prefers the answer, on which templates, and whether the counterfactuals remove that",
    does_not_show="how it does the task",
    method="We ran the untouched model on the prompts, and on their counterfactuals if they had any, with the same "
    "answers. Top-1 is the share of prompts on which the answer came first among all tokens, and accuracy the share "
    "on which it beat the wrong answer.",
    run=run,
    settings=Schema,
    needs=Needs.TASK,
    counted=False,
    judges_circuit=False,
    headlines=("BEHAVIOUR.top1", "BEHAVIOUR.accuracy", "BEHAVIOUR.ld"),
    listings=[TableListing("prompts", "The worst prompts", _worst_prompts, on_screen=3)],
    figures=[TableFigure("templates", "behaviour.by_template", place="lead")],
)
