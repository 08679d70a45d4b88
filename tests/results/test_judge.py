"""When a verdict is uninformative, and what its protocol's verdict then is."""

from dataclasses import replace

import pytest

from circuiteval.results import Metric, Threshold, verdict_of
from circuiteval.results.judge import baseline_of, judge
from circuiteval.results.metric import Controls
from circuiteval.results.patterns import find_patterns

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
