"""The gates that rest on interventions, each passing and failing in a world whose answer is known."""

import math
from dataclasses import replace

import numpy as np
import pytest

from circuiteval.circuits import Ranking
from circuiteval.results import verdict_of
from tests.protocols.world import INSIDE, OUTSIDE, UNIVERSE, assert_gate, context, noise, prompts, run, shared


def softplus(x):
    return math.log1p(math.exp(x))


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def kl(full, other):
    return sum(sigmoid(s * full) * math.log(sigmoid(s * full) / sigmoid(s * other)) for s in (1, -1))


def mostly(value, rare):
    """`rare` on one prompt in ten."""
    return lambda item: rare if item.prompt.row % 10 == 0 else value


ODDS_9 = math.log(9)


@pytest.mark.parametrize(
    ("protocol", "gate", "inside", "outside", "value", "verdict"),
    [
        ("faith", "FAITH.normalized", 3.6, 0.4, 0.9, "pass"),
        ("faith", "FAITH.normalized", 3, 1, 0.75, "fail"),
        ("faith", "FAITH.damage", 3.6, 0.4, 0.9, "pass"),
        ("faith", "FAITH.damage", 3, 1, 0.75, "fail"),
        # A ratio of means: the mean of the ratios would be 0.91.
        ("faith", "FAITH.normalized", 1, mostly(0, 10), 0.5, "fail"),
        ("c20", "C20.corrupt_restore", 3, 1, 0.75, "pass"),
        ("c20", "C20.corrupt_restore", 1, 3, 0.25, "fail"),
        ("c21", "C21.output_variants", 4, 0, 0, "pass"),
        ("d04", "D04.ce_delta", 3, 1, (softplus(-1) - softplus(-4)) / (softplus(-3) - softplus(-4)), "pass"),
        ("d04", "D04.ce_delta", 1, 3, (softplus(-3) - softplus(-4)) / (softplus(-1) - softplus(-4)), "fail"),
        ("d05", "D05.per_token_nll", 4, 0, math.log(2) - softplus(-4), "pass"),
        ("d05", "D05.per_token_nll", 1, 3, softplus(-3) - softplus(-4), "fail"),
        ("d06", "D06.calibration_ece", mostly(ODDS_9, -ODDS_9), 0, 0, "pass"),
        ("d06", "D06.calibration_ece", -ODDS_9, 9, 0.9, "fail"),
        ("d06", "D06.ece_ratio", ODDS_9, 0, 1, "pass"),
        ("d06", "D06.ece_ratio", math.log(3), math.log(3), 2.5, "fail"),
        ("d08", "D08.mdl_compression", 2, 2, 18, "pass"),
        ("d08", "D08.mdl_compression", 0.2, 3.8, 1.8, "fail"),
        ("d08", "D08.kl_coding_cost", 2, 2, kl(4, 2), "pass"),
        ("d08", "D08.kl_coding_cost", -2, 6, kl(4, -2), "fail"),
        ("cm2", "CM2.error_boundary_analysis", mostly(1, -1), mostly(1, -1), 1, "pass"),
        ("cm2", "CM2.error_boundary_analysis", mostly(0.2, -1), mostly(1, -1), 0.1, "fail"),
    ],
)
def test_a_gate_on_paper(protocol, gate, inside, outside, value, verdict):
    assert_gate(run(protocol, context(shared(inside, outside))), gate, value, verdict)


def test_c21_fails_where_the_five_disagree():
    findings = run("c21", context(shared(0.2, 3.8)))
    logprob = (math.log(2) - softplus(-0.2)) / (math.log(2) - softplus(-4))
    five = [0.05, logprob, (sigmoid(0.2) - 0.5) / (sigmoid(4) - 0.5), 1, 1 - kl(4, 0.2) / kl(4, 0)]
    assert [findings.get(f"C21.{name}").value for name in ("ld", "logprob", "prob", "top1", "kl")] == pytest.approx(
        five
    )
    assert_gate(findings, "C21.output_variants", np.std(five) / np.mean(five), "fail")


def test_c21_is_undefined_where_a_variant_has_no_scale():
    gate = run("c21", context(shared(4, 0), lambda read, *_: {"top1": 0 * read["ld"]})).get("C21.output_variants")
    assert (gate.value, gate.verdict) == (None, "undefined")
    assert "top1" in gate.note


@pytest.mark.parametrize(("error", "verdict"), [(1, "pass"), (1.02, "fail"), (0.98, "fail")])
def test_c22_notices_a_broken_pipeline(error, verdict):
    findings = run("c22", context(shared(4, 0), lambda read, *_: {"ld_centered": error * read["ld"]}))
    assert_gate(findings, "C22.mean_centered_logit", error, verdict)
    assert findings.get("C22.mean_centered_logit").baseline is None


@pytest.mark.parametrize(("inside", "outside", "verdict"), [(4, -1, "pass"), (4, 4, "fail")])
def test_d04_gives_no_ratio_where_the_second_delta_isnt_positive(inside, outside, verdict):
    def any_ablation_helps(read, intervention, items):
        return {"logprob": np.zeros(len(items))} if verdict == "fail" and intervention.selection else {}

    gate = run("d04", context(shared(inside, outside), any_ablation_helps)).get("D04.ce_delta")
    assert (gate.value, gate.verdict, gate.borderline) == (None, verdict, False)
    assert ("unbounded" in gate.note) == (verdict == "pass")


@pytest.mark.parametrize("protocol", ["faith", "c20", "c21", "d08"])
def test_ratios_are_undefined_where_the_model_cant_do_the_task(protocol):
    findings = run(protocol, context(shared(lambda item: 1.1 if item.prompt.row % 2 else -1, 0)))
    gates = [metric for metric in findings.metrics if metric.is_gate]
    assert verdict_of(gates) == "undefined"
    assert all(gate.value is None and "can't do the task" in gate.note for gate in gates)
    if protocol == "faith":
        assert findings.get("FAITH.ld_full").value == pytest.approx(0.05)


def test_the_full_model_as_its_own_circuit_scores_1_on_cm2():
    world = context(
        shared(lambda item: noise(item).normal(), 0.2), nodes=UNIVERSE.nodes, given=prompts(60, ("easy", "hard"))
    )
    findings = run("cm2", world)
    assert_gate(findings, "CM2.error_boundary_analysis", 1, "pass")
    assert findings.get("CM2.kappa").value == pytest.approx(1)
    assert 0 < findings.get("CM2.accuracy_hard").value < 1
    assert findings.tables["agreement"]["n"].tolist()[1:3] == [0, 0]
    assert not any("level" in caveat or "no error" in caveat for caveat in findings.caveats)


def test_a_pass_that_the_protocols_own_control_voids_is_inconclusive():
    def coin_flips(item):
        return 0.01 if item.prompt.row % 2 else -0.01

    def a_tenth_by_every_measure(read, intervention, items):
        kept = 1 if intervention.selection is None and read["ld"].any() else 0.1 if read["ld"].any() else 0
        return dict.fromkeys(("ld", "logprob", "prob", "top1", "kl"), np.full(len(items), float(kept)))

    for findings, gate, reason in (
        (run("d06", context(shared(coin_flips, 0), sets=0)), "D06.calibration_ece", "coin"),
        (run("c21", context(shared(4, 0), a_tenth_by_every_measure, sets=0)), "C21.output_variants", "low figure"),
    ):
        assert (findings.get(gate).verdict, verdict_of(findings.metrics)) == ("pass", "inconclusive")
        assert reason in findings.get(gate).why_uninformative


def test_a_pass_that_random_sets_share_is_inconclusive():
    def gives(item):
        return dict.fromkeys(UNIVERSE.nodes, 1 / 32)

    findings = run("c20", context(gives, nodes=list(UNIVERSE.nodes)[:108]))
    random = findings.get("C20.corrupt_restore").baseline
    assert (random.sets, random.prompts, random.p, random.pass_rate, random.mean) == (
        100,
        40,
        1,
        1,
        pytest.approx(0.75),
    )
    assert verdict_of(findings.metrics) == "inconclusive"
    lone = run("faith", context(shared(4, 0)))
    random = lone.get("FAITH.normalized").baseline
    assert (random.sets, random.prompts, random.p, random.pass_rate, random.circuit_value) == (20, 16, 1 / 21, 0, 1)
    assert not lone.caveats


def test_the_curve_ranks_by_sign_for_cpr_and_by_size_for_cmd():
    world = context(shared(8, -4))
    scores = {**dict.fromkeys(INSIDE, 2.0), OUTSIDE: -4.0}
    ranking = Ranking(np.array([scores.get(node, np.nan) for node in UNIVERSE.nodes]))
    ranked = replace(world.circuit, ranking=ranking, score_convention="Effects.")
    findings = run("curve", replace(world, circuit=ranked))
    points = findings.tables["points"].groupby("order")
    fractions = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
    signed = [0, 0, 0, 0.5, 1, 2, 2, 2, 2, 1]
    absolute = [0, 0, 0, -1, -0.5, 1, 1, 1, 1, 1]
    assert points.get_group("signed")["nodes"].tolist() == [0, 0, 0, 1, 2, 7, 14, 28, 72, 144]
    assert points.get_group("signed")["f"].tolist() == pytest.approx(signed)
    assert_gate(findings, "CURVE.cpr", np.trapezoid(signed, fractions), "info")
    assert_gate(findings, "CURVE.cmd", np.trapezoid(np.abs(1 - np.array(absolute)), fractions), "info")
    assert findings.get("CURVE.cpr").baseline.sets == 3
