"""D07, in worlds whose answer is known."""

import pytest

from circuiteval.protocols import Undefined
from circuiteval.results import verdict_of
from tests.protocols.world import assert_gate, context, run, shared


def is_padded(item):
    return not item.prompt.text.startswith("ba")


def starts_with_a_sentence(item):
    return "." in item.prompt.text


@pytest.mark.parametrize(
    ("outside", "gap", "verdict"),
    [
        (lambda item: 1, 0, "pass"),
        (lambda item: 3 if is_padded(item) else 1, 0.25, "fail"),
        (lambda item: 0 if starts_with_a_sentence(item) else 1, -0.25, "fail"),
    ],
)
def test_d07_takes_the_worse_kind_of_padding(outside, gap, verdict):
    findings = run("d07", context(shared(3, outside)))
    assert_gate(findings, "D07.generalization_gap", abs(gap), verdict)
    assert_gate(findings, "D07.signed_gap", gap, "info")


def test_d07_pairs_each_prompt_with_its_padded_self():
    def size(item):
        return 1 + item.prompt.row

    gate = run("d07", context(shared(size, lambda item: item.prompt.row % 7))).get("D07.generalization_gap")
    assert gate.ci == pytest.approx((0, 0), abs=1e-9)


def test_d07_is_undefined_where_padding_breaks_the_model():
    with pytest.raises(Undefined, match="lead_in padding"):
        run("d07", context(shared(lambda item: -1 if is_padded(item) else 1, 0)))


@pytest.mark.parametrize(("inside", "companion"), [(9, "pass"), (1, "fail")])
def test_d07s_companion_decides_the_protocols_verdict(inside, companion):
    findings = run("d07", context(shared(inside, 1)))
    assert (findings.get("D07.generalization_gap").informative, verdict_of(findings.metrics)) == (False, companion)
    assert findings.get("D07.generalization_gap").verdict == "pass"
    padded = findings.get("D07.normalized_padded")
    assert (padded.value, padded.verdict, padded.is_gate) == (pytest.approx(inside / (inside + 1)), companion, False)
