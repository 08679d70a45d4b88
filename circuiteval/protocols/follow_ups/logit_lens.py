"""Logit lens: from which layer on is the answer on top?"""

import math
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import counted, quoted
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.schema import UserText
from circuiteval.engine import analyses
from circuiteval.facts.chat import ChatSettings
from circuiteval.facts.datasets import Fact
from circuiteval.models.token_labels import token_label
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.evals.answers import Answers
from circuiteval.protocols.evals.asking import asked_with
from circuiteval.protocols.evals.knowledge import mean_of
from circuiteval.protocols.evals.steps import story_of
from circuiteval.protocols.follow_ups.cases import CaseSettings, asking_of, asking_of_flags, given_facts, worst_flags
from circuiteval.results import Flag

AFTER = "boundary"
NEVER = "The answer isn't on top after the last layer, so it never settles. The table logit_lens.layers has its ranks."
NONE_LATER = "Some of the most robust facts settle only at the last layer, so no answer can settle later."
NO_ROBUST = (
    "Small models settle late, and there are no robust facts here to compare with. In +protocol=evals, the facts that "
    "boundary finds most robust stand beside this."
)


class Settings(ChatSettings, CaseSettings):
    prompt: UserText | None
    answer: UserText | None
    depth: float = Field(gt=0, le=1)
    top: int = Field(ge=1, le=HIGHEST_CAP)
    robust_facts: int = Field(ge=0, le=HIGHEST_CAP)


def settles_at(ranks: np.ndarray) -> float:
    """The layer from which the rank stays 1; NaN if it doesn't end so."""
    return float(np.flatnonzero(ranks != 1).max(initial=-1) + 1) if ranks[-1] == 1 else math.nan


def check(context: RunContext, settings: Settings) -> list[Fact]:
    return given_facts(asked_with(context, settings), settings, ("prompt", "answer"), AFTER)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    given = check(context, settings)
    asked = given or [_fact(row) for row in worst_flags(context, settings, AFTER)]
    asking = settings.asking if given else asking_of_flags(context, settings, AFTER)
    facts = [*asked, *_most_robust(context, settings, asking, asked)]
    context = asked_with(context, asking)
    answers = Answers(context, facts)
    lenses = analyses.lens.lens(context.engine, [answers.completion(fact, fact.prompt) for fact in facts])
    layer = max(1, math.ceil(round(settings.depth * context.model_info.n_layers, 6))) - 1
    table = pd.DataFrame(
        {
            "case": case,
            "reference": case > len(asked),
            "prompt": fact.prompt,
            "answer": answers.text(fact),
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
    layers = [_layers(context, case, each) for case, each in enumerate(lenses, 1)]
    findings.tables["layers"] = pd.concat(layers, ignore_index=True)
    findings.method = PROTOCOL.method + asking.method
    own = table[~table["reference"]]
    _report_metrics(findings, own, table[table["reference"]], context.model_info.n_layers - 1)
    for fact, row in zip(asked, own.to_dict("records"), strict=True):
        repeat = settings.for_case(prompt=fact.prompt, answer=fact.answer, **asking.model_dump())
        kind, story = "Late" if row["late"] else None, None if given else story_of(AFTER, fact.row)
        findings.flags.append(Flag(_in_words(row, robust_layers), kind, repeat, story=story, case=row["case"]))
    if 0 < own["settles_at"].isna().sum() < len(own):
        findings.method_notes.append("The answers that never settled were kept out of the mean layer of settling.")


def _report_metrics(findings: Findings, own: pd.DataFrame, robust: pd.DataFrame, last_layer: int) -> None:
    def report(name: str, values: pd.Series) -> None:
        if len(values) == 1:
            findings.exact(f"logit_lens.{name}", values.iloc[0], why_undefined=NEVER)
        elif len(values):
            mean_of(findings, f"logit_lens.{name}", values, NEVER)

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


def _fact(row: dict[Any, Any]) -> Fact:
    return Fact(row["prompt"], row["answer"] if row["answer_given"] else None, row=row["row"])


def _most_robust(context: RunContext, settings: Settings, asking: ChatSettings, asked: list[Fact]) -> list[Fact]:
    """Of the other facts that the scan ranked and didn't flag. Facts that were asked in another way don't compare."""
    if AFTER not in context.done or asking_of(context, AFTER) != asking:
        return []
    facts = context.done[AFTER].tables["facts"].dropna(subset="rank")
    others = facts[~facts["brittle"] & ~facts["prompt"].isin([fact.prompt for fact in asked])]
    return [_fact(row) for row in others.nlargest(settings.robust_facts, "rank").to_dict("records")]


def _layers(context: RunContext, case: int, read: "analyses.lens.Lens") -> pd.DataFrame:
    tops = [token_label(context.tokenizer, int(token)) for token in read.top]
    columns = {"probability": read.probability, "rank": read.rank, "top_token": tops, "entropy": read.entropy}
    return pd.DataFrame({"case": case, "layer": range(len(tops)), **columns})


def _in_words(row: dict[Any, Any], robust_layers: pd.Series) -> str:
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
    run=run,
    settings=Settings,
    follows=(AFTER,),
    check=check,
    order=5,
)
