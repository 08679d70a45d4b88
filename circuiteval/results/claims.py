"""The summary by claim: whether the circuit is sufficient, necessary, general, parsimonious and specific.

Each claim has one defining test, and checks that can only count against it. Protocols declare which of their metrics
these are. The first line that applies decides:

1. Not tested: the defining test wasn't run.
2. Inconclusive: it is undefined.
3. Not supported: it fails and its interval over prompts leaves out the threshold, or a check clearly fails.
4. Inconclusive: that interval holds the threshold, or it isn't shown to beat the random sets.
5. Supported.

The sentences that say why are stored with the claim, so every view shows the same.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

from circuiteval.core import counted, listed
from circuiteval.results.judge import gate_or_fallback, rejudged
from circuiteval.results.metric import NO_SCALE, SIGNIFICANT, Metric, Threshold
from circuiteval.results.record import Claim, Doubt, Support

Metrics = Mapping[str, Metric]  # by id


class ClaimWords(NamedTuple):
    statement: str
    figure: str  # what its defining figure is called
    of_circuit: str  # takes the defining figure
    of_random: str  # takes the kind of random circuit, and their mean
    in_percent: bool = True
    presupposes: str | None = None  # an earlier claim, without which this one isn't supported
    quotes_note: bool = False  # whether its figure's note belongs to the statement


CLAIMS = {
    "sufficient": ClaimWords(
        "The circuit alone is enough for the behaviour.",
        "faithfulness",
        "The circuit alone keeps {} of the behaviour",
        "{} keep {}",
    ),
    "necessary": ClaimWords(
        "Without the circuit, the model loses the behaviour.",
        "damage",
        "Removing the circuit costs {} of the behaviour",
        "removing {} costs {}",
    ),
    "general": ClaimWords(
        "The circuit still follows the model on padded prompts.",
        "padded faithfulness",
        "On padded prompts, the circuit alone keeps {} of the behaviour",
        "{} keep {}",
    ),
    "parsimonious": ClaimWords(
        "The circuit explains much for its size.",
        "faithfulness for its size",
        "The circuit's share of the behaviour is {} times its share of the model",
        "{} score {}",
        in_percent=False,
        presupposes="sufficient",
    ),
    "specific": ClaimWords(
        "The circuit serves this task, and not its rivals'.",
        "contrast with a rival",
        "Its damage to this task, minus that to the nearest rival's, is {}",
        "{} score {}",
        quotes_note=True,
    ),
}
RANDOM = {"layer": "random circuits from the same layers", "uniform": "random circuits from any layer"}


@dataclass(frozen=True)
class ClaimRole:
    """How a metric bears on a claim. The last two fields judge a metric that has no threshold of its own."""

    claim: str
    _: KW_ONLY
    judged_like: str | None = None  # the gate whose threshold it borrows
    threshold: Threshold | None = None  # where that gate wasn't run either


@dataclass(frozen=True)
class Defines(ClaimRole):
    """The metric is the claim's defining test. Where two protocols define a claim, they compute the same figure."""


@dataclass(frozen=True)
class Checks(ClaimRole):
    """The metric counts against the claim if it clearly fails."""

    failure: str  # what that means, as a clause to follow "But"
    restates: Callable[[Metrics], str | None] = lambda metrics: None  # a wider statement, where the check earns one


class Rule(NamedTuple):
    """All that the protocols declare about one claim."""

    protocols: tuple[str, ...]  # those that define it, the usual one first
    tests: Mapping[str, Defines]  # by metric id, in the same order
    checks: Mapping[str, Checks]


Rules = Mapping[str, Rule]  # by claim


def rules_from(declared: Mapping[str, Mapping[str, ClaimRole]]) -> Rules:
    """Return each claim's rule, from the roles that each protocol gives its metrics."""
    roles = [(protocol, metric_id, role) for protocol, own in declared.items() for metric_id, role in own.items()]
    if unknown := {role.claim for _, _, role in roles} - CLAIMS.keys():
        raise ValueError(f"A protocol bears on the claim {min(unknown)!r}, which CLAIMS doesn't list.")
    rules = {}
    for name in CLAIMS:
        own = [each for each in roles if each[2].claim == name]
        # Checks are told by protocol, and those that borrow a threshold come last.
        in_order = sorted(own, key=lambda each: (each[2].judged_like is not None, each[0]))
        rules[name] = Rule(
            protocols=tuple(protocol for protocol, _, role in own if isinstance(role, Defines)),
            tests={metric_id: role for _, metric_id, role in own if isinstance(role, Defines)},
            checks={metric_id: role for _, metric_id, role in in_order if isinstance(role, Checks)},
        )
    return rules


def find_claims(metrics: Iterable[Metric], rules: Rules) -> list[Claim]:
    """Return every claim, or none if no metric bears on any. The metrics must be of one circuit and set-up."""
    by_id = _with_thresholds({metric.id: metric for metric in metrics}, rules)
    claims: dict[str, Claim] = {}
    for name, rule in rules.items():
        premise = CLAIMS[name].presupposes
        failed_premise = premise if premise and claims[premise].outcome == "not_supported" else None
        claims[name] = _judge_claim(name, rule, by_id, failed_premise)
    return list(claims.values()) if any(claim.gates for claim in claims.values()) else []


def _with_thresholds(metrics: Metrics, rules: Rules) -> Metrics:
    """Return the metrics, with a threshold for each that bears on a claim without being a gate of its protocol."""
    judged = dict(metrics)
    for rule in rules.values():
        for metric_id, role in {**rule.tests, **rule.checks}.items():
            lender = metrics.get(role.judged_like or "")
            threshold = (lender and lender.passes_at) or role.threshold
            if threshold and metric_id in metrics and metrics[metric_id].passes_at is None:
                judged[metric_id] = rejudged(metrics[metric_id], threshold)
    return judged


def _judge_claim(name: str, rule: Rule, metrics: Metrics, failed_premise: str | None) -> Claim:
    tests = [metrics[each] for each in rule.tests if each in metrics]
    test = min(tests, key=lambda metric: metric.value is None, default=None)
    were_run = [each for each in rule.checks if each in metrics]
    checks = [(gate_or_fallback(metrics[each], metrics.values()), rule.checks[each]) for each in were_run]
    gates = [metric.id for metric, _ in checks]
    if test is None:
        return Claim(name, CLAIMS[name].statement, "not_tested", gates, [f"Run {rule.protocols[0]} to test it."])

    statement = next(filter(None, (check.restates(metrics) for _, check in checks)), CLAIMS[name].statement)
    claim = Claim(name, statement, "inconclusive", [test.id, *gates], [], test=test)
    if test.value is None or test.passes_at is None:
        doubt: Doubt = "no_scale" if test.note == NO_SCALE else "undefined"
        return replace(claim, doubts=[doubt], remarks=[str(test.note)])

    failures = [check.failure for metric, check in checks if _clearly_fails(metric)]
    is_clear = not _includes_bound(test.ci, test.passes_at)
    remarks = [_state_figure(name, test), *([test.note] if test.note and CLAIMS[name].quotes_note else [])]
    doubts = []
    outcome: Support = "not_supported"
    if test.verdict == "fail" and is_clear and test.informative is not False:
        remarks.append(_state_shortfall(name, test))
    elif failed_premise:
        remarks.append(f"But it isn't {failed_premise}.")
    elif failures:
        remarks.append(f"But {listed(list(dict.fromkeys(failures)))}.")  # several checks may share a clause
    else:
        doubts = _doubts(test, is_clear)
        remarks += [_state_doubt(name, each, test) for each in doubts]
        outcome = "inconclusive" if doubts else "supported"
    return replace(
        claim,
        outcome=outcome,
        remarks=remarks,
        doubts=doubts,
        overshoots=test.passes_at.high is not None and test.value > test.passes_at.high,
        on_these_templates=outcome == "supported" and _includes_bound(test.ci_templates, test.passes_at),
    )


def _clearly_fails(check: Metric) -> bool:
    return check.verdict == "fail" and check.informative is not False and not check.borderline


def _includes_bound(interval: tuple[float | None, float | None] | None, threshold: Threshold) -> bool:
    """Tell whether an interval includes a bound of the threshold. A missing interval rules nothing out."""
    low, high = interval or (None, None)
    return any((low is None or low <= bound) and (high is None or bound <= high) for bound in threshold.bounds)


def _doubts(test: Metric, is_clear: bool) -> list[Doubt]:
    """Return what keeps a test that doesn't clearly fail from supporting its claim."""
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


def _state_figure(claim: str, test: Metric) -> str:
    """State the defining figure, with its interval over prompts and the random sets' mean."""
    assert test.value is not None
    sentence = CLAIMS[claim].of_circuit.format(_formatted(claim, test.value))
    if test.ci and (low := test.ci[0]) is not None and (high := test.ci[1]) is not None:
        dash = "–" if low >= 0 else " to "
        sentence += f" ({_formatted(claim, low).removesuffix('%')}{dash}{_formatted(claim, high)})"
    if (random := test.baseline) and random.mean is not None:
        sets = RANDOM.get(random.match or "", "random circuits")
        sentence += f"; {CLAIMS[claim].of_random.format(sets, _formatted(claim, random.mean))}"
    return f"{sentence}."


def _state_shortfall(claim: str, test: Metric) -> str:
    """Say on which side of its threshold a failed test lies."""
    assert test.passes_at is not None and test.value is not None
    if (most := test.passes_at.high) is not None and test.value > most:
        return f"It overshoots the model: the claim allows {_formatted(claim, most)} at most."
    return f"The claim needs {_formatted(claim, test.passes_at.bounds[0])}."


def _state_doubt(claim: str, kind: Doubt, test: Metric) -> str:
    """Say why a test that has a value leaves its claim open."""
    assert test.passes_at is not None and test.value is not None
    value = test.value
    if kind == "interval":
        nearest = min(test.passes_at.bounds, key=lambda bound: abs(bound - value))
        within = "The interval includes" if test.ci else "There is no interval that leaves out"
        return f"{within} the threshold of {_formatted(claim, nearest)}."
    random = test.hardest_baseline
    if random is None or random.p is None:
        return "There are no random circuits to compare it with."
    if kind == "few_sets":
        return f"With {counted(random.sets, 'random circuit')}, chance can't be ruled out."
    if kind == "uninformative":
        return str(test.why_uninformative)
    return f"Of the {random.sets} random circuits, {random.as_good} {'does' if random.as_good == 1 else 'do'} as well."


def _formatted(claim: str, value: float) -> str:
    text = f"{round(100 * value)}%" if CLAIMS[claim].in_percent else f"{round(value, 1) + 0:.1f}"
    return text.replace("-", "−")
