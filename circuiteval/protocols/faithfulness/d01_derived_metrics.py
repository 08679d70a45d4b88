"""D01: derived metrics. Arithmetic on other protocols' findings, with no forward pass."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from circuiteval import catalogue
from circuiteval.circuits import PlacedCircuit, Selection, choose_like, place, read_circuit
from circuiteval.core import InputError, note
from circuiteval.core.schema import UserPath
from circuiteval.protocols import Findings, ProtocolSpec, RunContext, Sample, Schema, SettingsWords, Threshold
from circuiteval.protocols.framework.separation import Effects, Figure, compare_separation
from circuiteval.results import Metric
from circuiteval.results.judge import baseline_of, rejudged
from circuiteval.stats import permutation_p, ratio

ETA = "C14.eta_squared"
EPSILON = "C14.epsilon_squared"
ETA_P = "C14.eta_squared_p"
ROW_KEY = ["prompt", "answer", "wrong"]
JACCARD = "C14.node_overlap_jaccard"
SIZE_RATIO = "C14.size_ratio"
OF_WEIGHTS = ("spectral_norm_ratio", "sv_entropy_ratio", "hit_rate", "false_alarm_rate")
# Each upstream protocol's metrics that D01 takes over, and their names here.
TAKEN_OVER = {
    "faith": {"faithfulness": "faithfulness", "completeness": "completeness", "normalized": "faithfulness_normalized"},
    "patching": {name: name for name in ("minimality_mean", "minimality_share", "logit_diff_recovery")},
    "weights": {name: name for name in (*OF_WEIGHTS, *(f"{kind}_composition_pval" for kind in "qkv"))},
}


def eta_squared(template: np.ndarray, values: np.ndarray) -> float:
    """Return the share of the values' variance that lies between templates."""
    values = values - values.mean()
    between = (np.bincount(template, values) ** 2 / np.bincount(template)).sum()
    return float(ratio(between / len(values), values.var()))


def template_effect(faith: Findings | None, absent: str, findings: Findings) -> None:
    """Add η² and ε², which say how much of the circuit's gap from the model depends on the template, and their p.

    Resampling inflates η² by more than its interval would be wide, so it has a permutation p in place of one.
    """
    if faith is None:
        return _no_template_effect(absent, findings)
    # Without copies, and in an order that the file's rows don't decide.
    prompts = faith.tables["prompts"].sort_values(["template", *ROW_KEY]).drop_duplicates(ROW_KEY)
    template = pd.factorize(prompts["template"])[0]
    change = (prompts["ld_circuit"] - prompts["ld_full"]).to_numpy()
    n = len(prompts)
    k = template.max() + 1
    if not 1 < k < n:
        advice = "It needs two templates or more, and several prompts in one. Give the prompts a template column."
        return _no_template_effect(advice, findings)
    if (faithfulness := faith.get("FAITH.faithfulness")).value is None:
        return _no_template_effect(str(faithfulness.note), findings)
    if math.isnan(eta := eta_squared(template, change)):
        return _no_template_effect(
            "The circuit's LD differs from the model's by the same amount on every prompt.", findings
        )
    chance = f"Chance alone gives about {(k - 1) / (n - 1):.2f} with {k} templates. {EPSILON} takes that off."
    findings.exact(ETA, eta, n=n, note=chance)
    findings.exact(EPSILON, 1 - (1 - eta) * (n - 1) / (n - k), n=n)
    findings.exact(ETA_P, permutation_p(partial(eta_squared, template), change, Sample.of(n), findings.seed), n=n)


def _no_template_effect(reason: str, findings: Findings) -> None:
    for metric_id in (ETA, EPSILON, ETA_P):
        findings.undefined(metric_id, reason)


class Settings(Schema):
    jaccard: float
    d_prime: float
    faithfulness: float
    completeness: float
    reference: UserPath | None
    source: UserPath | None  # a folder in which the runner looks for the upstream protocols' results


def reference(context: RunContext, settings: Settings) -> PlacedCircuit | None:
    """Return the circuit to compare with: the user's choice, or the published one for this task and model."""
    info = context.model_info
    if settings.reference is None:
        name = (context.task_name or "") + context.graph.published_suffix
        if name not in catalogue.circuit_names() or not info.is_called(catalogue.option("circuit", name)["model"]):
            return None
        stated = catalogue.circuit(name)
    else:
        path = Path(settings.reference).expanduser()
        stated = read_circuit(path) if path.suffix else catalogue.circuit(settings.reference)
    if stated.model and not info.is_called(stated.model):
        raise InputError(f"D01's reference is for {stated.model}, not {info.name}. Give one for this model.")
    placed = place(choose_like(stated, context.graph), info)
    if placed.why_no_members:
        raise InputError(
            "D01's reference only has scores, and no members to overlap with. Give a file that lists some."
        )
    return placed


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    findings.exact("C14.sparsity", context.selection.share, note=f"It is {context.selection.size}.")
    _overlap(context, reference(context, settings), findings)
    _separation(context, findings)
    for upstream, names in TAKEN_OVER.items():
        for theirs, ours in names.items():
            _take_over(context, upstream, theirs, f"C14.{ours}", findings)
    template_effect(context.done.get("faith"), _why_absent(context, "faith"), findings)


def _why_absent(context: RunContext, upstream: str) -> str:
    """Return the note for a figure that an upstream protocol didn't give."""
    if upstream not in context.done:
        return f"It needs {upstream}, which didn't finish."
    # One that could compute nothing has a single metric, which says why.
    first, *others = context.done[upstream].metrics
    return "The circuit has no nodes." if others else str(first.note)


def _overlap(context: RunContext, other: PlacedCircuit | None, findings: Findings) -> None:
    """Add the circuit's Jaccard overlap with the reference, and the ratio of their sizes."""
    if other is None or not other.selection:
        kind = context.graph.words.circuit
        return _no_overlap(
            f"There is no published {kind} for this task and model. Give one as D01's reference.", findings
        )
    selection = other.selection
    if not context.graph.meets(selection.graph):
        return _no_overlap(
            f"The reference is among {selection.graph}, and the circuit among {context.graph}.", findings
        )
    note(*(each.prefixed("In the reference: ") for each in other.notes))

    def members(each: Selection) -> set[str]:
        return set(each.comparable_with(selection).members)

    own = members(context.selection)
    comparable = selection.comparable_with(context.selection)
    theirs = set(comparable.members)
    between = f"The overlap is between {comparable.graph.plural}."
    if own == theirs:
        same = f"The reference, {other.name}, is this circuit, so it is no gate. {between}"
        findings.add(Metric(JACCARD, 1.0, note=same))
    else:
        value, *random = (
            len(each & theirs) / len(each | theirs) for each in [own, *map(members, context.random_sets())]
        )
        baseline = baseline_of(random, value, findings.gates[JACCARD], None)
        findings.exact(JACCARD, value, baselines=[baseline], note=f"The reference is {other.name}. {between}")
    findings.exact(SIZE_RATIO, min(len(own), len(theirs)) / max(len(own), len(theirs)))


def _no_overlap(reason: str, findings: Findings) -> None:
    for metric_id in (JACCARD, SIZE_RATIO):
        findings.add(Metric(metric_id, None, note=reason))


def _separation(context: RunContext, findings: Findings) -> None:
    """Add how well patching's effects and attributions tell the circuit's members from the other components."""
    patching = context.done.get("patching")
    metrics: list[tuple[str, Figure, str]] = [
        ("C14.d_prime", "d_prime", "effects"),
        ("C14.patching_auroc", "auroc", "effects"),
        ("C14.attribution_auroc", "auroc", "attributions"),
    ]
    for metric_id, figure, table in metrics:
        if patching is None or not patching.tables:
            findings.undefined(metric_id, _why_absent(context, "patching"))
        elif not context.graph.patched_one_by_one:
            # A value for each component and prompt is too much to store, so patching has done the sums.
            _take_over(context, "patching", figure, metric_id, findings)
        else:
            rows = patching.tables[table]
            effects = Effects(rows[list(context.graph.names)].to_numpy())
            sample = Sample(rows["fingerprint"].to_numpy(str), rows["family"].to_numpy(object))
            compare_separation(context, findings, metric_id, figure, effects, sample)


def _take_over(context: RunContext, upstream: str, name: str, metric_id: str, findings: Findings) -> None:
    """Copy an upstream protocol's metric `name` under D01's id, and judge it by D01's own threshold."""
    source = context.done.get(upstream, Findings(upstream))
    metric = next((each for each in source.metrics if each.id == f"{upstream.upper()}.{name}"), None)
    if metric is None or metric.value is None:
        findings.undefined(metric_id, (metric and metric.note) or _why_absent(context, upstream))
        return
    findings.add(rejudged(replace(metric, id=metric_id), findings.gates.get(metric_id)))
    if metric.id in source.replicates:
        findings.replicates[metric_id] = source.replicates[metric.id]


PROTOCOL = ProtocolSpec(
    id="d01",
    title="D01: derived metrics",
    question="Do the other methods agree about the circuit?",
    shows="patching, ablation and any published circuit agree on these nodes",
    does_not_show="any new causal claim",
    method="The derived metrics are arithmetic on the ablation, patching and weight results: the Jaccard overlap "
    "with a reference circuit, d′ and AUROC of absolute patching effects inside against outside the circuit, and the "
    "share of variance that templates explain, with a permutation test.",
    validity="internal",
    criterion="I2 sufficiency",
    evidence="derived",
    by_level={
        level: {
            "shows": f"attribution, ablation and any published circuit agree on these {level}",
            "method": "The derived metrics are arithmetic on the ablation, patching and weight results: the Jaccard "
            "overlap with a reference circuit, d′ and AUROC of absolute attributions inside against outside the "
            f"circuit, which are first-order estimates of the {level}' effects, and the share of variance that "
            "templates explain, with a permutation test.",
        }
        for level in ("neurons", "edges")
    },
    nouns={
        "C14.completeness": "the share of the full LD that the knockout loses",
        "C14.faithfulness": "the share of the full LD that the circuit keeps",
        "C14.d_prime": "d′",
        JACCARD: "the Jaccard overlap",
    },
    settings_words=SettingsWords(
        sentences=["The reference circuit was {reference:file}.", "Stored results were sought in {source:file}."],
        told=["jaccard"],
    ),
    run=run,
    settings=Settings,
    gates=lambda s: {
        JACCARD: Threshold(s.jaccard),
        "C14.d_prime": Threshold(s.d_prime),
        "C14.faithfulness": Threshold(s.faithfulness),
        "C14.completeness": Threshold(s.completeness),
    },
    upstream=tuple(TAKEN_OVER),
    check=reference,
    bundles=("all", "ablated"),
    order=11,
)
