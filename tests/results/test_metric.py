"""A metric's threshold and first baseline are derived, in Python and in its stored form."""

from dataclasses import replace

from pydantic import TypeAdapter

from circuiteval.results import Metric, Threshold
from circuiteval.results.judge import baseline_of, judge, rejudged

HALF = Threshold(0.5)
UNIFORM = baseline_of([0.0, 0.1], 0.6, HALF, 8, "uniform")
LAYER = baseline_of([0.3, 0.9], 0.6, HALF, 8, "layer")
GATE = judge(Metric("X.y", 0.6, baselines=(UNIFORM, LAYER)), HALF)


def test_they_follow_the_typed_fields():
    assert (GATE.threshold, GATE.baseline, GATE.hardest_baseline) == (">= 0.5", UNIFORM, LAYER)
    plain = replace(GATE, passes_at=None, baselines=())
    assert (plain.threshold, plain.baseline, plain.is_gate) == (None, None, False)


def test_they_are_stored_but_never_read_back():
    adapter = TypeAdapter(Metric)
    stored = adapter.dump_python(GATE, mode="json")
    assert (stored["threshold"], stored["baseline"]) == (">= 0.5", stored["baselines"][0])
    assert adapter.validate_python(stored | {"threshold": "<= 9", "baseline": None}) == GATE


def test_another_threshold_judges_every_baseline_again():
    assert (GATE.informative, [each.pass_rate for each in GATE.baselines]) == (False, [0, 0.5])
    again = rejudged(GATE, Threshold(0.2))
    assert {each.match: each.pass_rate for each in again.baselines} == {"uniform": 0, "layer": 1}
