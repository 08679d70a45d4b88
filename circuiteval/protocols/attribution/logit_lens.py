"""Logit lens: from which layer on is the answer on top?"""

import math
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.engine import analyses
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.attribution.cases import CaseSettings, given_facts, worst_flags
from circuiteval.protocols.evals.answers import Answers
from circuiteval.protocols.evals.datasets import Fact
from circuiteval.protocols.evals.knowledge import mean_of
from circuiteval.results import Flag

AFTER = "boundary"
NEVER = "The answer isn't on top after the last layer, so it never settles. The table logit_lens.layers has its ranks."


class Settings(CaseSettings):
    prompt: str | None
    answer: str | None
    depth: float = Field(gt=0, le=1)
    top: int = Field(ge=1)
    robust_facts: int = Field(ge=0)


def settles_at(ranks: np.ndarray) -> float:
    """The layer from which the rank stays 1; NaN if it doesn't end so."""
    return float(np.flatnonzero(ranks != 1).max(initial=-1) + 1) if ranks[-1] == 1 else math.nan


def check(context: RunContext, settings: Settings) -> list[Fact]:
    return given_facts(context, settings, ("prompt", "answer"), AFTER)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    asked = check(context, settings) or [_fact(row) for row in worst_flags(context, settings, AFTER)]
    facts = [*asked, *_most_robust(context, settings, findings, asked)]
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
    findings.tables["prompts"] = table
    layers = [_layers(context, case, each) for case, each in enumerate(lenses, 1)]
    findings.tables["layers"] = pd.concat(layers, ignore_index=True)
    own, robust = table[~table["reference"]], table[table["reference"]]
    for prefix, rows in (("", own), ("robust_", robust)):
        if len(rows) == 1:
            findings.exact(f"logit_lens.{prefix}settles_at", rows["settles_at"].iloc[0], why_undefined=NEVER)
            findings.exact(f"logit_lens.{prefix}diffuse", rows["diffuse"].iloc[0])
        elif len(rows):
            mean_of(findings, f"logit_lens.{prefix}settles_at", rows["settles_at"], NEVER)
            mean_of(findings, f"logit_lens.{prefix}diffuse", rows["diffuse"], NEVER)
    for fact, row in zip(asked, own.to_dict("records"), strict=True):
        repeat = settings.for_case(prompt=fact.prompt, answer=fact.answer)
        findings.flags.append(Flag(_in_words(row, robust), repeat=repeat))
    if 0 < own["settles_at"].isna().sum() < len(own):
        findings.caveats.append("The answers that never settle are kept out of logit_lens.settles_at.")
    if own["diffuse"].any() and not len(robust):
        findings.caveats.append(
            "Small models settle late, and there are no robust facts here to compare with. In +protocol=evals, the "
            "facts that boundary finds most robust stand beside this."
        )
    elif own["diffuse"].any() and robust["diffuse"].mean() > 0.5:
        findings.caveats.append(
            f"{robust['diffuse'].sum()} of the {len(robust)} most robust facts are diffuse at layer {layer} too, so "
            "that doesn't set the brittle ones apart. Compare the layers at which they settle, or raise depth."
        )


def _fact(row: dict[Any, Any]) -> Fact:
    return Fact(row["prompt"], row["answer"] if row["answer_given"] else None)


def _most_robust(context: RunContext, settings: Settings, findings: Findings, asked: list[Fact]) -> list[Fact]:
    """Of the other facts that the model gets right. Where few are robust, the least brittle fill up."""
    if AFTER not in context.done:
        return []
    facts = context.done[AFTER].tables["facts"].dropna(subset="robustness")
    others = facts[facts["right"] & ~facts["prompt"].isin([fact.prompt for fact in asked])]
    best = others.nlargest(settings.robust_facts, "robustness")
    if best["flagged"].any():
        findings.caveats.append(
            f"Too few facts are robust, so {best['flagged'].sum()} of the {len(best)} most robust, which stand beside "
            f"these, are flagged as brittle too. Their robustness is {best['robustness'].min():.2f} to "
            f"{best['robustness'].max():.2f}."
        )
    return [_fact(row) for row in best.to_dict("records")]


def _layers(context: RunContext, case: int, read: "analyses.lens.Lens") -> pd.DataFrame:
    tops = [context.tokenizer.text_of(int(token)) for token in read.top]
    columns = {"probability": read.probability, "rank": read.rank, "top_token": tops, "entropy": read.entropy}
    return pd.DataFrame({"case": case, "layer": range(len(tops)), **columns})


def _in_words(row: dict[Any, Any], robust: pd.DataFrame) -> str:
    never = math.isnan(row["settles_at"])
    text = (
        f"{'Diffuse' if row['diffuse'] else 'Not diffuse'}: after {row['prompt']!r}, {row['answer']!r} has rank "
        f"{row['depth_rank']} at layer {row['depth_layer']}, and "
        + ("isn't on top at the end." if never else f"stays on top from layer {row['settles_at']:.0f}.")
    )
    if not len(robust):
        return text
    return (
        f"{text} The median of the {len(robust)} most robust facts: rank {robust['depth_rank'].median():.0f}, "
        f"on top from layer {robust['settles_at'].median():g}."
    )


PROTOCOL = eval_spec(
    id="logit_lens",
    title="Logit lens: where an answer settles",
    question="From which layer on is the answer the top prediction?",
    shows="from which layer the answer can be read with the model's own unembedding",
    does_not_show="that earlier layers lack the answer: they may hold it in another form",
    method="The logit lens reads the residual stream after each layer through the final norm and the unembedding, and "
    "gives the answer's probability and rank.",
    evidence="association",
    run=run,
    settings=Settings,
    follows=(AFTER,),
    check=check,
    order=5,
)
