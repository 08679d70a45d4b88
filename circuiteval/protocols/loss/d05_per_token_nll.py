from functools import partial

import numpy as np
import pandas as pd

from circuiteval.engine.intervention import ReadoutLevel, RunKind
from circuiteval.protocols import Checks, Findings, OneThreshold, RunContext, TableFigure, Threshold, ablated_spec
from circuiteval.protocols.framework.runs import Runs
from circuiteval.stats import ABOUT_ZERO, Resample, mean_with_interval, observed, ratio


def increase(runs: Runs) -> np.ndarray:
    """Return the knockout's rise in NLL, [prompt, position], aligned from the end and NaN before a prompt begins."""
    return runs.knockout["token_nll"] - runs.full["token_nll"]


def last_increase(runs: Runs, resample: Resample) -> np.ndarray:
    return resample.mean(increase(runs)[:, -1])


def total_increase(runs: Runs, resample: Resample) -> np.ndarray:
    return resample.mean(np.nansum(increase(runs), axis=1))


def last_share(runs: Runs, resample: Resample) -> np.ndarray:
    return ratio(last_increase(runs, resample), total_increase(runs, resample))


def mean_increase(runs: Runs, resample: Resample) -> np.ndarray:
    return total_increase(runs, resample) / resample.mean((~np.isnan(increase(runs))).sum(axis=1))


def max_increase(runs: Runs, resample: Resample) -> np.ndarray:
    rise = increase(runs)
    return np.nanmax(ratio(resample.mean(np.nan_to_num(rise)), resample.mean(~np.isnan(rise))), axis=1)


def run(context: RunContext, settings: OneThreshold, findings: Findings) -> None:
    evidence = context.compare(RunKind.KNOCKOUT)
    findings.compare("D05.per_token_nll", last_increase, evidence, undefined_reason=context.no_scale)
    fraction = observed(partial(last_share, evidence.own), len(context.prompts))
    is_share = -ABOUT_ZERO <= fraction <= 1 + ABOUT_ZERO
    note = None if is_share else "It lies outside 0 to 1, since the knockout lowers the NLL somewhere."
    no_total = "The knockout leaves the total NLL about unchanged, so there is no share of it."
    findings.compare("D05.last_pos_fraction", last_share, evidence, why_undefined=no_total, note=note)
    findings.compare("D05.mean_increase", mean_increase, evidence)
    findings.compare("D05.max_increase", max_increase, evidence)

    rows = []
    rise = increase(evidence.own)
    for from_end, column in enumerate(rise.T, 1 - rise.shape[1]):
        there = ~np.isnan(column)
        mean = mean_with_interval("increase", column[there], context.seed, context.sample.only(there))
        rows.append({"from_end": from_end, "n": int(there.sum())} | mean)
    findings.tables["profile"] = pd.DataFrame(rows)


PROTOCOL = ablated_spec(
    id="d05",
    title="D05: per-token NLL",
    question="Does removing the circuit raise the loss where the answer is due?",
    shows="the circuit acts where the answer is due",
    does_not_show="whether what it does earlier is useful",
    method="Per-token NLL is the rise in NLL at each position when the circuit is ablated; the target is the next "
    "prompt token, and at the last position the answer, with all its scored tokens.",
    validity="internal",
    criterion="I1 necessity",
    run=run,
    settings=OneThreshold,
    gates=lambda s: {"D05.per_token_nll": Threshold(s.threshold)},
    reads={RunKind.KNOCKOUT: ReadoutLevel.TOKENS},
    order=6,
    claims={"D05.per_token_nll": Checks("necessary", "removing it hardly raises the loss on the answer (D05)")},
    nouns={"D05.per_token_nll": "the rise in nats at the answer"},
    figures=[TableFigure("profile", "curves.nll_profile")],
)
