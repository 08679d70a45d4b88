"""The summary by claim: whether the circuit is sufficient, necessary, general and parsimonious.

Each claim has one defining test, and checks that can only count against it. The first line that applies decides:

1. Not tested: the defining test wasn't run.
2. Inconclusive: it is undefined.
3. Not supported: it fails and its interval over prompts leaves out the threshold, or a check clearly fails.
4. Inconclusive: that interval holds the threshold, or it isn't shown to beat the random sets.
5. Supported.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from circuiteval.results import claim_words
from circuiteval.results.controls import speaking_for
from circuiteval.results.judge import rejudged
from circuiteval.results.metric import FAITHFUL, NO_SCALE, SIGNIFICANT, Metric, Threshold
from circuiteval.results.record import Claim, Doubt, Support


class Rule(NamedTuple):
    statement: str
    tests: Mapping[str, str]  # by protocol, the defining metric. Where there are two, they are the same figure.
    checks: tuple[str, ...]


RULES = {
    "sufficient": Rule(
        "The circuit alone is enough for the behaviour.",
        {"faith": "FAITH.normalized", "c20": "C20.live_restore"},
        ("C21.output_variants", "HYP.sufficiency_p", "HYP.equivalence_p"),
    ),
    "necessary": Rule(
        "Without the circuit, the model loses the behaviour.",
        {"faith": "FAITH.damage"},
        ("D04.ce_delta", "D05.per_token_nll", "HYP.necessity_p"),
    ),
    "general": Rule(
        "The circuit still follows the model on padded prompts.",
        {"d07": "D07.normalized_padded"},
        ("CM2.error_boundary_analysis", "D09.subnetwork_probe", "D09.advantage", "D09.z_score"),
    ),
    "parsimonious": Rule(
        "The circuit explains much for its size.",
        {"d08": "D08.parsimony"},
        ("D08.kl_coding_cost", "HYP.superfluous", "D08.normalized"),
    ),
}
ON_HARDER_PROMPTS = "The circuit still follows the model on padded and on harder prompts."
# These figures bear on a claim without being gates of their protocols, and so borrow a gate's threshold.
JUDGED_LIKE = {
    "C20.live_restore": "FAITH.normalized",
    "D08.normalized": "FAITH.normalized",
    "D08.parsimony": "D08.mdl_compression",
}


def find_claims(metrics: Iterable[Metric]) -> list[Claim]:
    """The four claims, or none if no metric bears on any. The metrics must be of one circuit and set-up."""
    by_id = _with_thresholds(metrics)
    claims: dict[str, Claim] = {}
    for name, rule in RULES.items():
        insufficient = name == "parsimonious" and claims["sufficient"].outcome == "not_supported"
        claims[name] = _claim(name, rule, by_id, insufficient)
    return list(claims.values()) if any(claim.gates for claim in claims.values()) else []


def defining_ids(protocol: str) -> list[str]:
    """The ids of a protocol's metrics that define a claim."""
    return [rule.tests[protocol] for rule in RULES.values() if protocol in rule.tests]


def _with_thresholds(metrics: Iterable[Metric]) -> dict[str, Metric]:
    by_id = {metric.id: metric for metric in metrics}
    for metric_id in ("FAITH.normalized", *JUDGED_LIKE):
        if metric_id in by_id and by_id[metric_id].passes_at is None:
            lender = by_id.get(JUDGED_LIKE.get(metric_id, ""))
            by_id[metric_id] = rejudged(by_id[metric_id], (lender and lender.passes_at) or FAITHFUL)
    return by_id


def _claim(name: str, rule: Rule, by_id: Mapping[str, Metric], insufficient: bool) -> Claim:
    tests = [by_id[each] for each in rule.tests.values() if each in by_id]
    test = min(tests, key=lambda metric: metric.value is None, default=None)
    checks = [speaking_for(by_id[each], by_id.values()) or by_id[each] for each in rule.checks if each in by_id]
    gates = [metric.id for metric in [*filter(None, [test]), *checks]]
    if test is None:
        return Claim(name, rule.statement, "not_tested", gates, [f"Run {next(iter(rule.tests))} to test it."])

    statement = ON_HARDER_PROMPTS if name == "general" and _held_on_harder_prompts(by_id) else rule.statement
    claim = Claim(name, statement, "inconclusive", gates, [], test=test)
    if test.value is None or test.passes_at is None:
        doubt: Doubt = "no_scale" if test.note == NO_SCALE else "undefined"
        return replace(claim, doubts=[doubt], remarks=[str(test.note)])

    against = [check for check in checks if _counts_against(check)]
    is_clear = not _holds(test.ci, test.passes_at)
    remarks, doubts = [claim_words.finding(name, test)], []
    outcome: Support = "not_supported"
    if test.verdict == "fail" and is_clear and test.informative is not False:
        remarks.append(claim_words.shortfall(name, test))
    elif insufficient:
        remarks.append(claim_words.INSUFFICIENT)
    elif against:
        remarks.append(claim_words.counted_against(against))
    else:
        doubts = _doubts(test, is_clear)
        remarks += [claim_words.doubt(name, each, test) for each in doubts]
        outcome = "inconclusive" if doubts else "supported"
    return replace(
        claim,
        outcome=outcome,
        remarks=remarks,
        doubts=doubts,
        overshoots=test.passes_at.high is not None and test.value > test.passes_at.high,
        on_these_templates=outcome == "supported" and _holds(test.ci_templates, test.passes_at),
    )


def _counts_against(check: Metric) -> bool:
    return check.verdict == "fail" and check.informative is not False and not check.borderline


def _holds(interval: tuple[float | None, float | None] | None, threshold: Threshold) -> bool:
    """Whether an interval holds a bound of the threshold. A missing interval rules nothing out."""
    low, high = interval or (None, None)
    return any((low is None or low <= bound) and (high is None or bound <= high) for bound in threshold.bounds)


def _doubts(test: Metric, is_clear: bool) -> list[Doubt]:
    """What keeps a test that doesn't clearly fail from supporting its claim."""
    doubts: list[Doubt] = [] if is_clear else ["interval"]
    random = test.hardest_baseline
    if random is None or random.p is None or 1 / (1 + random.sets) > SIGNIFICANT:
        return [*doubts, "few_sets"]
    if test.informative is False:
        return [*doubts, "uninformative"]
    if random.p <= SIGNIFICANT:
        return doubts

    from scipy.special import bdtrc

    # More sets can help only if so many could do as well by bad luck, where the true share is one in twenty.
    could_be_luck = bdtrc(random.as_good - 1, random.sets, SIGNIFICANT) > SIGNIFICANT
    return [*doubts, "close_to_chance" if could_be_luck else "chance"]


def _held_on_harder_prompts(by_id: Mapping[str, Metric]) -> bool:
    gate = by_id.get("CM2.error_boundary_analysis")
    levels = sum(metric_id.startswith("CM2.accuracy_") for metric_id in by_id)
    return bool(gate and gate.verdict == "pass" and gate.informative and levels > 1)
