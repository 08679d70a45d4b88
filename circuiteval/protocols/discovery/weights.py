"""Weights: what the heads' matrices say of the circuit, with no prompts."""

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.circuits import Selection, graph_of
from circuiteval.core.limits import MOST_ITEMS
from circuiteval.core.seeds import SetsFor
from circuiteval.engine import analyses
from circuiteval.protocols import Findings, Needs, ProtocolSpec, RunContext, Schema, SettingsWords, Undefined
from circuiteval.results.judge import baseline_of
from circuiteval.stats import out_of_fold_labels, ratio


class Settings(Schema):
    composition_sets: int = Field(ge=1, le=MOST_ITEMS)


def entropy(singular_values: np.ndarray) -> np.ndarray:
    """Return the entropy of each head's singular values, as shares of their sum. A head of zeros has 0."""
    from scipy.special import entr

    total = singular_values.sum(axis=1, keepdims=True)
    return entr(singular_values / np.where(total > 0, total, 1)).sum(axis=1)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    if not context.graph.heads_in(context.selection).any():
        raise Undefined("It reads the weights of heads, and the circuit has none.")
    weights = analyses.heads.head_weights(context.engine.model)
    features = pd.DataFrame()
    for matrix, values in (("ov", weights.ov_singular_values), ("qk", weights.qk_singular_values)):
        features[f"{matrix}_spectral_norm"] = values[:, 0]
        features[f"{matrix}_frobenius_norm"] = np.linalg.norm(values, axis=1)
        features[f"{matrix}_sv_entropy"] = entropy(values)
    findings.tables["heads"] = context.component_table(graph_of("heads", context.graph)).join(features)

    def members(selection: Selection) -> np.ndarray:
        return context.graph.heads_in(selection).ravel()

    inside = members(context.selection)
    for name in ("spectral_norm", "sv_entropy"):
        if inside.any() and not inside.all():
            column = features[f"ov_{name}"].to_numpy()
            own, *random = (
                float(ratio(column[m].mean(), column[~m].mean()))
                for m in [inside, *map(members, context.random_sets(cheap=True))]
            )
            findings.exact(f"WEIGHTS.{name}_ratio", own, baselines=[baseline_of(random, own, None, None)])
        else:
            findings.undefined(f"WEIGHTS.{name}_ratio", "It needs heads inside the circuit, and outside it.")
    _classify(features.to_numpy(), inside, findings)

    peers = context.selection.random_like(settings.composition_sets, context.seed, "layer", SetsFor.COMPOSITION)
    for kind, scores in weights.composition.items():
        if np.isnan(scores[np.ix_(inside, inside)]).all():
            findings.undefined(f"WEIGHTS.{kind}_composition_pval", "It needs circuit heads in two layers or more.")
            continue
        own, *random = (float(np.nanmean(scores[np.ix_(m, m)])) for m in [inside, *map(members, peers)])
        note = f"Layer-matched random sets average {np.mean(random):.4f}."
        findings.exact(f"WEIGHTS.{kind}_composition", own, note=note)
        p = (1 + sum(value >= own for value in random)) / (1 + len(random))
        findings.exact(f"WEIGHTS.{kind}_composition_pval", p, n=len(random))


def _classify(features: np.ndarray, inside: np.ndarray, findings: Findings) -> None:
    """Report how well a classifier tells the circuit's heads from the others by their weights."""
    from scipy.stats import binomtest
    from sklearn.model_selection import LeaveOneOut

    rates = {"WEIGHTS.hit_rate": inside, "WEIGHTS.false_alarm_rate": ~inside}
    if min(inside.sum(), (~inside).sum()) < 2:
        for metric_id in rates:
            findings.undefined(metric_id, "It needs two heads or more inside the circuit, and outside it.")
        return
    called = out_of_fold_labels(features, inside, LeaveOneOut(), class_weight="balanced")
    for metric_id, among in rates.items():
        test = binomtest(int(called[among].sum()), int(among.sum()))
        low, high = test.proportion_ci(method="wilson")
        findings.exact(metric_id, test.statistic, ci=(float(low), float(high)), n=test.n, ci_method="wilson")


PROTOCOL = ProtocolSpec(
    id="weights",
    title="Weights: structure",
    question="Do the circuit's heads stand out in their weights?",
    shows="whether the circuit's heads differ from the others in their weights",
    does_not_show="that the model uses those weights on this task",
    method="From the checkpoint's own weights, each head has the spectral norm, Frobenius norm and singular-value "
    "entropy of its OV and QK matrices; a class-balanced logistic classifier of membership was scored leave-one-out, "
    "and Q-, K- and V-composition (Elhage et al. 2021) were tested against layer-matched random sets.",
    evidence="structure",
    settings_words=SettingsWords(sentences=["Composition was compared with {composition_sets} sets."]),
    run=run,
    settings=Settings,
    needs=Needs.CIRCUIT,
    reads_heads=True,
    bundles=("all",),
    order=10,
)
