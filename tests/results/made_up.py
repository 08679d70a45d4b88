"""Made-up figures and results, for the rules of the claims."""

import math
from dataclasses import replace

from hypothesis import strategies as st

from circuiteval.protocols.framework.registry import claim_rules
from circuiteval.results import ProtocolInfo, Threshold, verdict_of
from circuiteval.results.claims import find_claims
from circuiteval.results.judge import baseline_of, judge
from circuiteval.results.metric import FAITHFUL, Controls, Metric
from tests.reporting.helpers import stored

THRESHOLDS = {
    "FAITH.normalized": FAITHFUL,
    "FAITH.damage": Threshold(0.8),
    "C20.corrupt_restore": Threshold(0.5),
    "C20.live_restore": None,
    "C21.output_variants": Threshold(high=0.3),
    "D04.ce_delta": Threshold(1),
    "D05.per_token_nll": Threshold(0.5),
    "D07.generalization_gap": Threshold(high=0.15),
    "D07.normalized_padded": FAITHFUL,
    "D08.mdl_compression": Threshold(3),
    "D08.kl_coding_cost": Threshold(high=1),
    "D08.parsimony": None,
    "D08.normalized": None,
    "SPEC.contrast": Threshold(0.5),
    "CM2.error_boundary_analysis": Threshold(0.6),
    "A5.epistemic_gradient": Threshold(0.75),
    "HYP.sufficiency_p": Threshold(high=0.05),
    "HYP.equivalence_p": Threshold(0.05),
    "HYP.necessity_p": Threshold(high=0.05),
}
SAME_AS_FAITHFULNESS = ("C20.live_restore", "D08.normalized")
POOR = (0.0,) * 20


def figure(metric_id, value, width=0.02, across=0.04, random=POOR, empty=None):
    """A judged metric. `width` and `across` are half of its two intervals, or None for no interval."""
    threshold = THRESHOLDS[metric_id]
    prefix = metric_id.partition(".")[0]
    baseline = baseline_of(random, value, threshold, 40)
    raw = Metric(
        metric_id,
        value,
        ci=None if width is None or math.isnan(value) else (value - width, value + width),
        ci_templates=None if across is None or math.isnan(value) else (value - across, value + across),
        n=40,
        baselines=(replace(baseline, match="layer"),) if baseline else (),
        protocol="hypotheses" if prefix == "HYP" else prefix.lower(),
        controls=Controls(empty),
        companion_of="D07.generalization_gap" if metric_id == "D07.normalized_padded" else None,
    )
    return judge(raw, threshold, "It has no value here.")


def figures(specs):
    """`specs` has the arguments of `figure` by id."""
    return [figure(metric_id, **spec) for metric_id, spec in specs.items()]


def claim(name, *metrics):
    return next(each for each in find_claims(metrics, claim_rules()) if each.name == name)


def result_of(metrics):
    names = list(dict.fromkeys(metric.protocol for metric in metrics))
    result = replace(stored("faith"), metrics=list(metrics), claims=find_claims(metrics, claim_rules()), tables={})
    result.patterns = []
    result.caveats = []
    result.protocols = {name: ProtocolInfo(f"{name.upper()}: made up", strict=name != "a5") for name in names}
    result.verdicts = {name: verdict_of([each for each in metrics if each.protocol == name]) for name in names}
    result.config["strict"] = True
    return result


@st.composite
def _spec(draw, metric_id):
    """Mostly near the threshold or past it, with random sets that are mostly poor, so that every outcome is common."""
    threshold = THRESHOLDS[metric_id] or (Threshold(3) if metric_id == "D08.parsimony" else FAITHFUL)
    bound = threshold.bounds[0]
    better = -1 if threshold.low is None else 1
    value = bound + better * draw(st.sampled_from([0.2, 0.2, 0.2, 0.05, 0.01, -0.01, -0.3, 0.7, math.nan]))
    poor = bound - better
    good = bound + better * 0.2
    count = draw(st.sampled_from([20, 20, 20, 40, 5, 0]))
    as_good = draw(st.sampled_from([0, 0, 0, 1, 3, 20]))
    return {
        "value": value,
        "width": draw(st.sampled_from([0.02, 0.02, 0.1, None])),
        "across": draw(st.sampled_from([0.04, 0.3, None])),
        "random": ([good] * as_good + [poor] * count)[:count],
        "empty": draw(st.sampled_from([poor, poor, poor, good])),
    }


@st.composite
def runs(draw):
    """The specs of a run of some protocols."""
    specs = {metric_id: draw(_spec(metric_id)) for metric_id in THRESHOLDS}
    specs |= dict.fromkeys(SAME_AS_FAITHFULNESS, specs["FAITH.normalized"])
    prefixes = sorted({metric_id.partition(".")[0] for metric_id in specs})
    return only(specs, draw(st.sets(st.sampled_from(prefixes), min_size=1)))


def only(specs, prefixes):
    return {metric_id: spec for metric_id, spec in specs.items() if metric_id.partition(".")[0] in prefixes}
