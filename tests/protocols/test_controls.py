"""The controls that the protocols give their gates."""

import pytest

from circuiteval.results import verdict_of
from tests.protocols.world import UNIVERSE, context, noise, run, shared


def test_the_empty_circuit_is_a_control_even_with_no_random_sets():
    def always(read, intervention, items):
        return {"ld": read["ld"] + 9}

    findings = run("d08", context(shared(1, 0), always, sets=0))
    assert findings.get("D08.mdl_compression").why_uninformative == "The empty circuit passes too (32.4)."
    assert run("faith", context(shared(1, 0), sets=0)).get("FAITH.damage").controls.empty == 0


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


def test_nothing_is_necessary_for_a_task_that_the_model_cant_do():
    assert [verdict_of(run(name, context(shared(4, -4))).metrics) for name in ("d04", "d05")] == ["undefined"] * 2
