"""Logit lens: from which layer on is the answer on top?"""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import counted, note_method, quoted
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.engine import analyses
from circuiteval.facts import Fact
from circuiteval.models.token_labels import token_label
from circuiteval.protocols import Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.evals import Grader, eval_words, report_mean, with_chat
from circuiteval.protocols.follow_ups.cases import FactCaseSettings, chat_of, facts_in, facts_to_follow, given_facts
from circuiteval.results import Flag

SCAN = "boundary"
NEVER = "The answer isn't on top after the last layer, so it never settles. The table logit_lens.layers has its ranks."
NONE_LATER = "Some of the most robust facts settle only at the last layer, so no answer can settle later."
NO_ROBUST = (
    "Small models settle late, and there are no robust facts here to compare with. Run +protocol=evals, which "
    "compares with the facts that boundary finds most robust."
)


class Settings(FactCaseSettings):
    depth: float = Field(gt=0, le=1)
    top: int = Field(ge=1, le=HIGHEST_CAP)
    robust_facts: int = Field(ge=0, le=HIGHEST_CAP)


def settles_at(ranks: np.ndarray) -> float:
    """Return the layer from which the answer's rank stays 1, or NaN if it isn't 1 at the last layer."""
    return float(np.flatnonzero(ranks != 1).max(initial=-1) + 1) if ranks[-1] == 1 else math.nan


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    asked, settings = facts_to_follow(context, settings, SCAN)
    facts = [*asked, *_most_robust(context, settings, asked)]
    context = with_chat(context, settings)
    grader = Grader(context, facts)
    lenses = analyses.lens.lens(context.engine, [grader.completion(fact, fact.prompt) for fact in facts])
    layer = max(1, math.ceil(round(settings.depth * context.model_info.n_layers, 6))) - 1
    table = pd.DataFrame(
        {
            "case": case,
            "reference": case > len(asked),
            "prompt": fact.prompt,
            "answer": grader.answer_text(fact),
            "probability": each.probability[-1],
            "settles_at": settles_at(each.rank),
            "depth_layer": layer,
            "depth_rank": int(each.rank[layer]),
            "diffuse": bool(each.rank[layer] > settings.top),
        }
        for case, (fact, each) in enumerate(zip(facts, lenses, strict=True), 1)
    )
    robust_layers = table.loc[table["reference"], "settles_at"].dropna()
    table["late"] = ~table["reference"] & (table["settles_at"].fillna(math.inf) > robust_layers.max())
    findings.tables["prompts"] = table
    layers = [_layer_table(context, case, each) for case, each in enumerate(lenses, 1)]
    findings.tables["layers"] = pd.concat(layers, ignore_index=True)
    findings.method = PROTOCOL.method + settings.chat_sentence
    own = table[~table["reference"]]
    _report_metrics(findings, own, table[table["reference"]], context.model_info.n_layers - 1)
    for fact, row in zip(asked, own.to_dict("records"), strict=True):
        kind = "Late" if row["late"] else None
        text = _flag_text(row, robust_layers)
        findings.flags.append(Flag(text, kind, settings.for_fact(fact), story=fact.story, case=row["case"]))
    if 0 < own["settles_at"].isna().sum() < len(own):
        note_method("The answers that never settled were kept out of the mean layer of settling.")


def _report_metrics(findings: Findings, own: pd.DataFrame, robust: pd.DataFrame, last_layer: int) -> None:
    def report(name: str, values: pd.Series) -> None:
        if len(values) == 1:
            findings.exact(f"logit_lens.{name}", values.iloc[0], why_undefined=NEVER)
        elif len(values):
            report_mean(findings, f"logit_lens.{name}", values, NEVER)

    report("settles_at", own["settles_at"])
    report("robust_settles_at", robust["settles_at"])
    if robust["settles_at"].isna().all():
        findings.undefined("logit_lens.late", NO_ROBUST)
    elif robust["settles_at"].max() == last_layer and not own["late"].any():
        findings.undefined("logit_lens.late", NONE_LATER)
    else:
        findings.exact("logit_lens.late", own["late"].mean(), n=len(own))
    report("diffuse", own["diffuse"])
    report("robust_diffuse", robust["diffuse"])


def _most_robust(context: RunContext, settings: Settings, asked: list[Fact]) -> list[Fact]:
    """Return the scan's most robust unflagged facts, to compare with, or none if it had other chat settings."""
    if SCAN not in context.done or chat_of(context, SCAN) != settings.chat_settings:
        return []
    facts = context.done[SCAN].tables["facts"].dropna(subset="rank")
    others = facts[~facts["flagged"] & ~facts["prompt"].isin([fact.prompt for fact in asked])]
    return facts_in(others.nlargest(settings.robust_facts, "rank"), SCAN)


def _layer_table(context: RunContext, case: int, read: "analyses.lens.Lens") -> pd.DataFrame:
    tops = [token_label(context.tokenizer, int(token)) for token in read.top]
    columns = {"probability": read.probability, "rank": read.rank, "top_token": tops, "entropy": read.entropy}
    return pd.DataFrame({"case": case, "layer": range(len(tops)), **columns})


def _flag_text(row: dict[Any, Any], robust_layers: pd.Series) -> str:
    never = math.isnan(row["settles_at"])
    settles = "isn't on top at the end" if never else f"stays on top from layer {row['settles_at']:.0f}"
    text = f"After {quoted(row['prompt'])}, {quoted(row['answer'])} {settles}."
    if not len(robust_layers):
        return text
    return (
        f"{text} That is {'later than' if row['late'] else 'no later than'} the "
        f"{counted(len(robust_layers), 'most robust fact')}, the last of which settles at layer "
        f"{robust_layers.max():.0f} (median {robust_layers.median():g})."
    )


PROTOCOL = eval_spec(
    id="logit_lens",
    title="Logit lens: where an answer settles",
    question="From which layer on is the answer the top prediction?",
    shows="from which layer the answer can be read with the model's own unembedding",
    does_not_show="that earlier layers lack the answer: they may hold it in another form",
    method="The logit lens reads the residual stream after each layer through the final norm and the unembedding, and "
    "gives the answer's probability and rank. An answer is late if it settles after all the most robust facts do.",
    version=3,
    evidence="association",
    settings_words=eval_words(
        "An answer was called diffuse if it lay outside the top {top} tokens at {depth:percent} of the depth.",
        "After a scan, up to {robust_facts} of its most robust facts were the reference.",
    ),
    figures=[TableFigure("prompts", "follow_ups.lenses")],
    run=run,
    settings=Settings,
    follows=(SCAN,),
    check=partial(given_facts, scan=SCAN),
    order=5,
)
