"""D01: derived metrics. Arithmetic on other protocols' findings, with no forward pass."""

from dataclasses import replace
from pathlib import Path

from circuiteval import catalogue
from circuiteval.circuits import EDGES, Circuit, Selection
from circuiteval.circuits.choosing import as_judged, has_members, placed
from circuiteval.circuits.readers.files import read_circuit
from circuiteval.core import InputError, note
from circuiteval.core.command_line import command_line
from circuiteval.protocols import Findings, ProtocolSpec, RunContext, Schema, Threshold
from circuiteval.protocols.faithfulness.template_effect import template_effect
from circuiteval.protocols.framework.separation import auroc, compare_separation, d_prime
from circuiteval.results import Metric
from circuiteval.results.judge import baseline_of, rejudged
from circuiteval.stats import Sample

OF_WEIGHTS = ("spectral_norm_ratio", "sv_entropy_ratio", "hit_rate", "false_alarm_rate")
# Each upstream protocol's metrics that D01 takes over, and their names here.
TAKEN_OVER = {
    "faith": {"faithfulness": "faithfulness", "completeness": "completeness", "normalized": "faithfulness_normalized"},
    "patching": {name: name for name in ("minimality_mean", "minimality_share", "logit_diff_recovery")},
    "weights": {name: name for name in (*OF_WEIGHTS, *(f"{kind}_composition_pval" for kind in "qkv"))},
}


class Settings(Schema):
    jaccard: float
    d_prime: float
    faithfulness: float
    completeness: float
    reference: str | None
    source: str | None


def reference(context: RunContext, settings: Settings) -> tuple[Circuit, Selection] | None:
    """The circuit to compare with: the user's choice, or the published one for this task and model."""
    info, edges = context.model_info, context.graph.level == EDGES
    if settings.reference is None:
        name = f"{context.task_name}_edges" if edges else context.task_name or ""
        if name not in catalogue.circuit_names() or not info.is_called(catalogue.option("circuit", name)["model"]):
            return None
        chosen = catalogue.circuit(name)
    else:
        path = Path(settings.reference).expanduser()
        chosen = read_circuit(path) if path.suffix else catalogue.circuit(settings.reference)
    if chosen.model and not info.is_called(chosen.model):
        raise InputError(f"D01's reference is for {chosen.model}, not {info.name}. Give one for this model.")
    chosen, selection = placed(as_judged(chosen, level="auto" if edges else "nodes"), info)
    if not has_members(chosen, selection):
        raise InputError(
            "D01's reference only has scores, and no members to overlap with. Give a file that lists some."
        )
    return chosen, selection


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    findings.exact("C14.sparsity", context.selection.share, note=f"It is {context.selection.size}.")
    _overlap(context, reference(context, settings), findings)
    _separation(context, settings, findings)
    for source, names in TAKEN_OVER.items():
        absent = _absent(context, settings, source)
        for theirs, ours in names.items():
            _take_over(context.done.get(source), f"{source.upper()}.{theirs}", f"C14.{ours}", absent, findings)
    template_effect(context.done.get("faith"), _absent(context, settings, "faith"), findings)


def _absent(context: RunContext, settings: Settings, source: str) -> str:
    if source in context.done:
        # One that could compute nothing has a single metric, which says why.
        first, *others = context.done[source].metrics
        return "The circuit has no nodes." if others else str(first.note)
    if settings.source is None:
        return f"It needs {source}, which didn't finish."
    words = [f"+protocol={source}", *context.stored_overrides, f"hydra.run.dir={Path(settings.source) / source}"]
    return f"It needs {source}. Make that with: {command_line(words)}"


def _overlap(context: RunContext, found: tuple[Circuit, Selection] | None, findings: Findings) -> None:
    ids = ("C14.node_overlap_jaccard", "C14.size_ratio")
    if found is None or not found[1]:
        kind = "edge circuit" if context.graph.level == EDGES else "circuit"
        for metric_id in ids:
            remark = f"There is no published {kind} for this task and model. Give one as D01's reference."
            findings.add(Metric(metric_id, None, note=remark))
        return
    other, level = found[0], found[1].graph.level

    def members(selection: Selection) -> set[object]:
        return set(selection.indices if level == EDGES else selection.graph.nodes_in(selection).members)

    own, theirs = members(context.selection), members(found[1])
    note(*(f"In the reference: {caveat}" for caveat in other.caveats))
    between = f" The overlap is between {level}." if context.graph.level == EDGES else ""
    if own == theirs:
        remark = f"The reference, {other.name}, is this circuit, so it is no gate.{between}"
        findings.add(Metric(ids[0], 1.0, note=remark))
    else:
        value, *random = (
            len(each & theirs) / len(each | theirs) for each in [own, *map(members, context.random_sets())]
        )
        baseline = baseline_of(random, value, findings.gates[ids[0]], None)
        findings.exact(ids[0], value, baseline=baseline, note=f"The reference is {other.name}.{between}")
    findings.exact(ids[1], min(len(own), len(theirs)) / max(len(own), len(theirs)))


def _separation(context: RunContext, settings: Settings, findings: Findings) -> None:
    for metric_id, statistic, table, for_edges in (
        ("C14.d_prime", d_prime, "effects", "PATCHING.d_prime"),
        ("C14.patching_auroc", auroc, "effects", "PATCHING.auroc"),
        ("C14.attribution_auroc", auroc, "attributions", "PATCHING.auroc"),
    ):
        patching, absent = context.done.get("patching"), _absent(context, settings, "patching")
        if patching is None or not patching.tables:
            findings.undefined(metric_id, absent)
        elif context.graph.level == EDGES:
            # A value for each edge and prompt is too much to store, so patching has done the sums.
            _take_over(patching, for_edges, metric_id, absent, findings)
        else:
            rows = patching.tables[table]
            # The tables of the first release don't name the families.
            families = rows["family"].to_numpy(object) if "family" in rows else None
            values, sample = (
                rows[list(context.graph.names)].to_numpy(),
                Sample(rows["fingerprint"].to_numpy(str), families),
            )
            compare_separation(context, findings, metric_id, statistic, values, sample)


def _take_over(source: Findings | None, theirs: str, metric_id: str, absent: str, findings: Findings) -> None:
    """The same figures, judged by D01's own threshold."""
    metric = next((each for each in source.metrics if each.id == theirs), None) if source else None
    if source is None or metric is None or metric.value is None:
        findings.undefined(metric_id, (metric and metric.note) or absent)
        return
    findings.add(rejudged(replace(metric, id=metric_id), findings.gates.get(metric_id)))
    if theirs in source.replicates:
        findings.replicates[metric_id] = source.replicates[theirs]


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
    for_edges={
        "shows": "attribution, ablation and any published circuit agree on these edges",
        "method": "The derived metrics are arithmetic on the ablation, patching and weight results: the Jaccard "
        "overlap with a reference circuit, d′ and AUROC of absolute attributions inside against outside the circuit, "
        "which are first-order estimates of the edges' effects, and the share of variance that templates explain, "
        "with a permutation test.",
    },
    run=run,
    settings=Settings,
    gates=lambda s: {
        "C14.node_overlap_jaccard": Threshold(s.jaccard),
        "C14.d_prime": Threshold(s.d_prime),
        "C14.faithfulness": Threshold(s.faithfulness),
        "C14.completeness": Threshold(s.completeness),
    },
    upstream=tuple(TAKEN_OVER),
    check=reference,
    bundles=("all", "ablated"),
    order=11,
)
