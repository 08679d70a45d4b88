from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd

from circuiteval.engine.intervention import prob_diff
from circuiteval.protocols import Findings, ReadoutLevel, RunContext, RunKind, Schema, SettingsWords, ablated_spec
from circuiteval.protocols.framework.runs import Runs, damage, ld_ratio, normalized
from circuiteval.results.claims import Defines
from circuiteval.results.metric import FAITHFUL, SIGNED_UNIT, Threshold
from circuiteval.stats import Resample, ratio, with_interval

PLAIN_RATIO = "A plain ratio to the full model's LD, which takes no account of the empty run."


class Settings(Schema):
    faithfulness: float
    overshoot: float
    completeness: float


def completeness(runs: Runs, resample: Resample) -> np.ndarray:
    """Return the share of the full LD that the knockout loses."""
    return 1 - ratio(resample.mean(runs.knockout["ld"]), resample.mean(runs.full["ld"]))


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    evidence = context.compare(RunKind.CIRCUIT, RunKind.KNOCKOUT)
    undefined_reason = context.undefined_reason
    runs = evidence.own
    sample = context.sample
    findings.compare("FAITH.normalized", normalized, evidence, undefined_reason=context.no_scale)
    findings.compare("FAITH.damage", damage, evidence, undefined_reason=context.no_scale)
    findings.compare("FAITH.faithfulness", ld_ratio, evidence, undefined_reason=undefined_reason, note=PLAIN_RATIO)
    findings.compare("FAITH.completeness", completeness, evidence, undefined_reason=undefined_reason, note=PLAIN_RATIO)

    findings.mean("FAITH.ld_full", runs.full["ld"], sample)
    findings.mean("FAITH.ld_empty", runs.empty["ld"], sample)
    findings.compare("FAITH.ld_circuit", lambda r, resample: resample.mean(r.circuit["ld"]), evidence)
    findings.compare("FAITH.ld_knockout", lambda r, resample: resample.mean(r.knockout["ld"]), evidence)
    findings.mean("FAITH.prob_diff_full", prob_diff(runs.full), sample)
    findings.compare("FAITH.prob_diff_circuit", lambda r, resample: resample.mean(prob_diff(r.circuit)), evidence)
    findings.mean("FAITH.accuracy_full", runs.full["ld"] > 0, sample)
    findings.compare("FAITH.accuracy_circuit", lambda r, resample: resample.mean(r.circuit["ld"] > 0), evidence)

    ratios = ratio(runs.circuit["ld"], runs.full["ld"])
    defined = ~np.isnan(ratios)
    estimate = partial(findings.estimate, rows=sample.only(defined), smooth=False, undefined_reason=undefined_reason)
    for name, share in (("q1", 0.25), ("median", 0.5), ("q3", 0.75)):
        estimate(f"FAITH.per_prompt_{name}", partial(Resample.quantile, values=ratios[defined], share=share))

    lds = {"ld_full": runs.full["ld"], "ld_empty": runs.empty["ld"]}
    lds |= {"ld_circuit": runs.circuit["ld"], "ld_knockout": runs.knockout["ld"]}
    scaled = ratio(lds["ld_circuit"] - lds["ld_empty"], lds["ld_full"] - lds["ld_empty"])
    shares = {"faithfulness": scaled * np.nan if context.no_scale else scaled}
    shares["ld_ratio"] = ratios * np.nan if undefined_reason else ratios
    findings.tables["prompts"] = context.prompt_table(lds | shares)
    findings.tables["templates"] = _by_template(context, runs, lds)


def _by_template(context: RunContext, runs: Runs, lds: dict[str, np.ndarray]) -> pd.DataFrame:
    members = defaultdict(list)
    for i, item in enumerate(context.prompts.items):
        members[item.prompt.template].append(i)
    rows = []
    for template in sorted(members):
        here = np.array(members[template])
        means = {name: values[here].mean() for name, values in lds.items()}
        statistic = partial(normalized, runs.only(here))
        share = with_interval("faithfulness", statistic, context.sample.only(here), context.seed, context.no_scale)
        rows.append({"template": template, "n": len(here), **means, **share})
    return pd.DataFrame(rows)


PROTOCOL = ablated_spec(
    id="faith",
    title="FAITH: faithfulness and damage",
    question="Does the circuit alone do the task, and does the model fail without it?",
    shows="the circuit alone keeps the behaviour, and the model loses it without the circuit",
    does_not_show="that every node is needed, or that this holds under another ablation",
    method="Faithfulness is the mean LD with everything but the circuit ablated, on a scale from the run with "
    "everything ablated (0) to the full model (1). Damage is the fall in mean LD when only the circuit is ablated, on "
    "the same scale.",
    validity="internal",
    criterion="I2 sufficiency, I1 necessity",
    by_level={
        "edges": {
            "does_not_show": "that every edge is needed, or that this holds under another ablation or counterfactual"
        }
    },
    run=run,
    settings=Settings,
    gates=lambda s: {
        "FAITH.normalized": Threshold(s.faithfulness, s.overshoot, ideal=1),
        "FAITH.damage": Threshold(s.completeness),
    },
    reads={RunKind.CIRCUIT: ReadoutLevel.VOCAB},
    order=1,
    claims={
        # A result of the first release has the faithfulness without a threshold.
        "FAITH.normalized": Defines("sufficient", threshold=FAITHFUL),
        "FAITH.damage": Defines("necessary"),
    },
    ranges={"FAITH.prob_diff_*": SIGNED_UNIT},
    nouns={"FAITH.normalized": "faithfulness"},
    worst_prompts=("ld_circuit", "circuit alone"),
    settings_words=SettingsWords(told=["faithfulness", "overshoot", "completeness"]),
)
