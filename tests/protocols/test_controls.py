"""Controls, companions, and what they make of a protocol's verdict."""

from dataclasses import replace

import pytest

from circuiteval.results import Metric, Threshold, verdict_of
from circuiteval.results.controls import verdict_of_gates
from circuiteval.results.judge import baseline_of, judge
from circuiteval.results.metric import Controls
from circuiteval.results.patterns import find_patterns
from tests.protocols.world import INSIDE, UNIVERSE, context, noise, prompts, run, shared

HALF = Threshold(0.5)


def gate(metric_id, value, random=(0.0,) * 20, **known):
    baseline = baseline_of(random, value, HALF, None)
    return judge(Metric(metric_id, value, baselines=(baseline,), protocol=metric_id[:3].lower(), **known), HALF)


@pytest.mark.parametrize(
    ("value", "random", "controls", "reason"),
    [
        (1, [0, 0, 0, 1], Controls(0.4), None),
        (1, [0, 0, 1, 1], None, "2 of 4 random sets pass too."),
        (1, [0], Controls(0.6), "The empty circuit passes too (0.6)."),
        (0, [1, 1], Controls(0.6, 0.5, "the best"), None),
        (0, [0], Controls(None, 0.4, "the best"), "Even the best fails it, at 0.4."),
        (1, [0], Controls(None, 0.4, "the best"), None),
    ],
)
def test_when_a_verdict_is_uninformative(value, random, controls, reason):
    judged = gate("X", value, random, controls=controls)
    assert (judged.informative, judged.why_uninformative) == (reason is None, reason)
    assert judged.verdict == ("pass" if value else "fail")


def test_the_empty_circuit_is_a_control_even_with_no_random_sets():
    def always(read, intervention, items):
        return {"ld": read["ld"] + 9}

    findings = run("d08", context(shared(1, 0), always, sets=0))
    assert findings.get("D08.mdl_compression").why_uninformative == "The empty circuit passes too (32.4)."
    assert run("faith", context(shared(1, 0), sets=0)).get("FAITH.damage").controls.empty == 0


@pytest.mark.parametrize(("inside", "companion"), [(9, "pass"), (1, "fail")])
def test_d07s_companion_decides_the_protocols_verdict(inside, companion):
    findings = run("d07", context(shared(inside, 1)))
    assert (findings.get("D07.generalization_gap").informative, verdict_of(findings.metrics)) == (False, companion)
    assert findings.get("D07.generalization_gap").verdict == "pass"
    padded = findings.get("D07.normalized_padded")
    assert (padded.value, padded.verdict, padded.is_gate) == (pytest.approx(inside / (inside + 1)), companion, False)


def test_d09_fails_with_its_ceiling_and_its_companions_read_ld():
    def no_signal(read, intervention, items):
        return {"top_logits": [noise(item, 1).normal(size=3) for item in items] + 0 * read["ld"][:, None]}

    def gives(item):
        return dict.fromkeys(INSIDE, noise(item).normal()) | {
            node: noise(item, i).normal(0, 0.01) for i, node in enumerate(UNIVERSE.nodes[::7], 2) if node not in INSIDE
        }

    findings = run("d09", context(gives, no_signal, given=prompts(120), sets=4))
    probe = findings.get("D09.subnetwork_probe")
    assert (probe.verdict, probe.controls.ceiling) == ("fail", findings.get("D09.probe_full").value)
    assert probe.why_uninformative.startswith("Even the whole model fails it")
    assert [metric.verdict for metric in findings.metrics if metric.companion_of][:2] == ["pass"] * 2
    assert verdict_of_gates([probe], findings.metrics) == "pass"


@pytest.mark.parametrize(
    ("inside", "outside", "reason"),
    [
        (4, 0, "makes no error"),
        (4, lambda item: -5 * (item.prompt.row % 10 == 0), "Cohen's κ"),
        (lambda item: noise(item).normal(), 0, None),
    ],
)
def test_cm2_is_uninformative_without_errors_or_where_chance_explains_it(inside, outside, reason):
    agreement = run("cm2", context(shared(inside, outside), sets=0)).get("CM2.error_boundary_analysis")
    assert (agreement.verdict, agreement.informative) == ("pass", reason is None)
    assert (reason or "") in (agreement.why_uninformative or "")


@pytest.mark.parametrize("match", ["uniform", "layer"])
def test_c20_has_both_baselines_and_either_can_void_its_pass(match):
    late = [node for node in UNIVERSE.nodes if node.layer == 11]
    world = context(lambda item: dict.fromkeys(late, 1), nodes=late[:7], match=match)
    findings = run("c20", world)
    restored = findings.get("C20.corrupt_restore")
    assert restored.baseline.match == match
    assert {each.match: each.pass_rate for each in restored.baselines} == {"uniform": 0, "layer": 1}
    assert restored.informative is False
    assert "100 of 100 layer-matched random sets" in restored.why_uninformative
    assert verdict_of(findings.metrics) == "inconclusive"


@pytest.mark.parametrize(
    ("companion", "verdict", "pattern"),
    [
        (gate("D07.faithfulness_padded", 0.9), "pass", "holds"),
        (gate("D07.faithfulness_padded", 0.1), "fail", "does_not_hold"),
        (gate("D07.faithfulness_padded", 0.9, [1.0] * 20), "inconclusive", "unknown"),
        (None, "inconclusive", "unknown"),
    ],
)
def test_an_uninformative_gate_falls_back_on_its_companion(companion, verdict, pattern):
    metrics = [gate("C20.corrupt_restore", 1), gate("C21.output_variants", 1)]
    metrics.append(gate("D07.generalization_gap", 1, [1.0] * 20))
    metrics += [replace(companion, companion_of="D07.generalization_gap")] if companion else []
    assert (verdict_of(metrics[2:]), find_patterns(metrics)[0].outcome) == (verdict, pattern)


def test_nothing_is_necessary_for_a_task_that_the_model_cant_do():
    assert [verdict_of(run(name, context(shared(4, -4))).metrics) for name in ("d04", "d05")] == ["undefined"] * 2
