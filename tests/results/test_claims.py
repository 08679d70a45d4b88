"""The rules of the claims, on made-up figures."""

import math
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from circuiteval.protocols.framework.registry import claim_rules
from circuiteval.results import Metric
from circuiteval.results.claims import find_claims
from tests.results.made_up import claim, figure, figures, only, runs

RULES = claim_rules()
FAITHFUL = figure("FAITH.normalized", 0.95)


@pytest.mark.parametrize(
    ("spec", "verdict", "doubts"),
    [
        ({"value": 0.95}, "supported", []),
        ({"value": 0.83}, "supported on these templates", []),
        ({"value": 0.95, "across": None}, "supported on these templates", []),
        ({"value": 0.59}, "not supported", []),
        ({"value": 0.59, "random": []}, "not supported", []),
        ({"value": 1.54}, "not supported", []),
        ({"value": 0.79}, "inconclusive", ["interval"]),
        ({"value": 0.81}, "inconclusive", ["interval"]),
        ({"value": 1.19}, "inconclusive", ["interval"]),
        ({"value": 0.59, "width": None}, "inconclusive", ["interval"]),
        ({"value": math.nan}, "inconclusive", ["undefined"]),
        ({"value": 0.95, "random": []}, "inconclusive", ["few_sets"]),
        ({"value": 0.95, "random": [0] * 18}, "inconclusive", ["few_sets"]),
        ({"value": 0.95, "random": [0] * 19}, "supported", []),
        ({"value": 0.81, "random": []}, "inconclusive", ["interval", "few_sets"]),
        ({"value": 0.95, "random": [1] + [0] * 19}, "inconclusive", ["close_to_chance"]),
        ({"value": 0.95, "random": [1] * 6 + [0] * 14}, "inconclusive", ["chance"]),
        ({"value": 0.95, "random": [0.85] * 10 + [0] * 10}, "inconclusive", ["uninformative"]),
        ({"value": 0.95, "random": [1.6] * 20}, "supported", []),
    ],
)
@pytest.mark.parametrize(
    ("name", "metric_id"),
    [("sufficient", "FAITH.normalized"), ("sufficient", "C20.live_restore"), ("general", "D07.normalized_padded")],
)
def test_the_outcome_of_a_faithfulness(name, metric_id, spec, verdict, doubts):
    found = claim(name, figure(metric_id, **spec))
    assert (found.verdict, found.doubts, found.test.id) == (verdict, doubts, metric_id)


def test_a_claim_gives_its_figure_its_interval_and_the_random_sets():
    found = claim("sufficient", figure("FAITH.normalized", 0.86, width=0.04, random=[-0.1] * 20))
    assert found.remarks == [
        "The circuit alone keeps 86% of the behaviour (82–90%); random circuits from the same layers keep −10%."
    ]


def test_an_overshoot_is_named():
    found = claim("sufficient", figure("FAITH.normalized", 1.54))
    assert (found.overshoots, "overshoots" in found.remarks[1], "120%" in found.remarks[1]) == (True, True, True)
    assert not claim("necessary", figure("FAITH.damage", 1.54)).overshoots


@pytest.mark.parametrize(
    ("name", "passing"),
    [
        ("sufficient", figure("HYP.sufficiency_p", 0.001, random=[1] * 20)),
        ("necessary", figure("D05.per_token_nll", 2)),
    ],
)
def test_a_check_alone_tests_nothing(name, passing):
    assert (passing.verdict, claim(name, passing).outcome) == ("pass", "not_tested")


def test_metrics_that_bear_on_no_claim_give_none():
    assert find_claims([figure("A5.epistemic_gradient", 1)], RULES) == []


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        (figure("C21.output_variants", 0.6), "not_supported"),
        (figure("HYP.equivalence_p", 0.001, width=None, across=None), "not_supported"),
        (figure("C21.output_variants", 0.31), "supported"),
        (replace(figure("C21.output_variants", 0.6), informative=False), "supported"),
        (figure("D04.ce_delta", 0.1), "supported"),
    ],
)
def test_only_a_clear_and_informative_fail_of_its_own_check_counts_against_a_claim(check, outcome):
    assert (check.verdict, claim("sufficient", FAITHFUL, check).outcome) == ("fail", outcome)


@pytest.mark.parametrize(
    ("others", "outcome"),
    [
        ([], "supported"),
        ([figure("D08.normalized", 0.3)], "not_supported"),
        ([FAITHFUL, figure("C21.output_variants", 0.6)], "not_supported"),
        ([figure("D08.kl_coding_cost", 3)], "not_supported"),
    ],
)
def test_a_circuit_that_isnt_sufficient_isnt_parsimonious(others, outcome):
    compression = figure("D08.mdl_compression", 9)
    assert claim("parsimonious", compression, figure("D08.parsimony", 9), *others).outcome == outcome


def test_general_speaks_of_harder_prompts_only_if_some_were_run():
    padded = figure("D07.normalized_padded", 0.95)
    boundary = figure("CM2.error_boundary_analysis", 0.9)
    easy = Metric("CM2.accuracy_easy", 1)
    hard = Metric("CM2.accuracy_hard", 0.5)
    for others, said in (([], False), ([boundary, easy], False), ([boundary, easy, hard], True)):
        assert ("harder" in claim("general", padded, *others).statement) == said


def outcomes(specs):
    return {each.name: each.outcome for each in find_claims(figures(specs), RULES)}


@pytest.mark.slow
def test_the_made_up_runs_reach_every_outcome():
    missing = set(product(RULES, ["supported", "not_supported", "inconclusive", "not_tested"]))

    def completes(specs):
        missing.difference_update(outcomes(specs).items())
        return not missing

    assert find(runs(), completes, settings=settings(max_examples=2000, phases=["generate"]))


WEAKENINGS = {
    "no random sets": lambda spec: spec | {"random": []},
    "too few random sets": lambda spec: spec | {"random": spec["random"][-10:]},
    "fewer prompts": lambda spec: spec | {"width": spec["width"] and 3 * spec["width"]},
    "too few prompts for an interval": lambda spec: spec | {"width": None},
    "too few templates": lambda spec: spec | {"across": None},
}


@given(runs(), st.sets(st.sampled_from(sorted(WEAKENINGS))), st.data())
@pytest.mark.slow
def test_less_evidence_never_turns_an_inconclusive_claim_into_a_supported_one(specs, weakenings, data):
    prefixes = sorted({metric_id.partition(".")[0] for metric_id in specs})
    less = only(specs, set(prefixes) - data.draw(st.sets(st.sampled_from(prefixes), max_size=3)))
    for name in weakenings:
        less = {metric_id: WEAKENINGS[name](spec) for metric_id, spec in less.items()}
    before = outcomes(specs)
    after = outcomes(less)
    assert not [name for name in after if (before[name], after[name]) == ("inconclusive", "supported")]
    if weakenings & {"no random sets", "too few random sets", "too few prompts for an interval"}:
        assert "supported" not in after.values()


@given(runs())
@pytest.mark.slow
def test_a_supported_claim_passed_its_defining_test_and_beat_the_random_sets(specs):
    for each in find_claims(figures(specs), RULES):
        defining = [specs[metric_id] for metric_id in RULES[each.name].tests if metric_id in specs]
        assert (each.outcome == "not_tested") == (not defining)
        if each.outcome == "supported":
            least = {"parsimonious": 3, "specific": 0.5}.get(each.name, 0.8)
            most = 1.2 if each.name in ("sufficient", "general") else math.inf
            assert all(
                least < spec["value"] - spec["width"] < spec["value"] + spec["width"] < most for spec in defining
            )
            assert each.test.baseline.p <= 0.05


def test_checks_are_told_by_protocol_and_one_that_borrows_its_threshold_comes_last():
    assert list(RULES["parsimonious"].checks) == ["D08.kl_coding_cost", "HYP.superfluous", "D08.normalized"]
