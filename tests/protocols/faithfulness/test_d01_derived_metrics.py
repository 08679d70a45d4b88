"""D01's arithmetic, in worlds whose answer is known."""

import math

import numpy as np
import pytest

from circuiteval.circuits import Node
from tests.protocols.world import INSIDE, assert_gate, context, run, shared


@pytest.fixture
def exact_attribution(monkeypatch):
    monkeypatch.setattr(
        "circuiteval.engine.attribution.gradients.attribute", lambda _, runner, __, on: runner.given[on]
    )


def derived(world, **settings):
    run("faith", world)
    run("patching", world)
    return run("d01", world, **settings)


@pytest.mark.usefixtures("exact_attribution")
def test_d01_agrees_with_a_true_circuit(tmp_path):
    (tmp_path / "reference.txt").write_text("L1H0 L4H4 L7H2 L0H0")
    findings = derived(context(shared(3.6, 0.4)), reference=str(tmp_path / "reference.txt"))
    rest = [0.4] + [0] * 139
    assert_gate(findings, "C14.node_overlap_jaccard", 3 / 5, "pass")
    assert_gate(findings, "C14.d_prime", (0.9 - np.mean(rest)) / math.sqrt(np.var(rest, ddof=1) / 2), "pass")
    assert_gate(findings, "C14.faithfulness", 0.9, "pass")
    assert_gate(findings, "C14.completeness", 0.9, "pass")
    for name, value in {
        "patching_auroc": 1,
        "minimality_mean": 0.225,
        "minimality_share": 1,
        "sparsity": 4 / 144,
    }.items():
        assert_gate(findings, f"C14.{name}", value, "info")


@pytest.mark.usefixtures("exact_attribution")
def test_d01_fails_a_wrong_circuit_of_the_right_size(tmp_path):
    (tmp_path / "reference.txt").write_text(" ".join(map(str, INSIDE)))
    wrong = [Node(0, head) for head in range(4)]
    findings = derived(context(shared(4, 0), nodes=wrong), reference=str(tmp_path / "reference.txt"))
    assert [metric.verdict for metric in findings.metrics if metric.is_gate] == ["fail"] * 4
    assert_gate(findings, "C14.node_overlap_jaccard", 0, "fail")
    assert_gate(findings, "C14.size_ratio", 1, "info")
    assert_gate(findings, "C14.attribution_auroc", 0.5 * 136 / 140, "info")


@pytest.mark.usefixtures("exact_attribution")
@pytest.mark.parametrize(
    ("outside", "eta"), [(lambda item: len(item.tokens), 1), (lambda item: item.prompt.row % 4 < 2, 0)]
)
def test_d01_eta_squared_and_no_reference(outside, eta):
    findings = derived(context(shared(4, outside)))
    assert_gate(findings, "C14.eta_squared", eta, "info")
    assert not findings.get("C14.node_overlap_jaccard").is_gate
