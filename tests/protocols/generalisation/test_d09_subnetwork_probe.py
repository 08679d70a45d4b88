"""D09, in worlds whose answer is known."""

import numpy as np
import pytest

from circuiteval.protocols import Undefined
from circuiteval.results.judge import verdict_of_gates
from tests.protocols.world import INSIDE, UNIVERSE, context, nodes_of, noise, prompts, run, shared


def probed(signal, n=160, errors=2, **options):
    def features(read, intervention, items):
        nodes = nodes_of(intervention)
        rows = np.array([noise(item, *(n.layer * 12 + n.unit for n in nodes)).normal(size=100) for item in items])
        return {"top_logits": rows + (nodes == INSIDE) * signal * np.sign(read["ld"])[:, None]}

    gives = shared(lambda item: 1 if item.prompt.row % errors else -1, 0)
    return run("d09", context(gives, features, given=prompts(n), **{"sets": 8} | options))


@pytest.mark.slow
def test_d09_finds_a_signal_that_only_the_circuit_has():
    findings = probed(signal=2)
    assert [metric.verdict for metric in findings.metrics if metric.is_gate] == ["pass"] * 3
    assert (findings.get("D09.subnetwork_probe").value, findings.get("D09.subnetwork_probe").n) == (1, 128)
    assert findings.get("D09.shuffled_accuracy").value < 0.65


@pytest.mark.slow
def test_d09_stays_at_chance_on_noise_though_most_labels_are_alike():
    findings = probed(signal=0, n=320, errors=5)
    assert [metric.verdict for metric in findings.metrics if metric.is_gate] == ["fail"] * 3
    assert findings.get("D09.subnetwork_probe").baseline.mean == pytest.approx(0.5, abs=0.06)


def test_d09_needs_errors_and_random_sets():
    with pytest.raises(Undefined, match="wrong on 16 of 160"):
        probed(signal=2, errors=10)
    assert probed(signal=2, sets=0).get("D09.advantage").verdict == "undefined"


def test_d09_fails_with_its_ceiling_and_its_companions_read_ld():
    def no_signal(read, intervention, items):
        return {"top_logits": [noise(item, 1).normal(size=3) for item in items] + 0 * read["ld"][:, None]}

    def gives(item):
        return dict.fromkeys(INSIDE, noise(item).normal()) | {
            node: noise(item, i).normal(0, 0.01)
            for i, node in enumerate(list(UNIVERSE.nodes)[::7], 2)
            if node not in INSIDE
        }

    findings = run("d09", context(gives, no_signal, given=prompts(120), sets=4))
    probe = findings.get("D09.subnetwork_probe")
    assert (probe.verdict, probe.controls.ceiling) == ("fail", findings.get("D09.probe_full").value)
    assert probe.why_uninformative.startswith("Even the whole model fails it")
    assert [metric.verdict for metric in findings.metrics if metric.companion_of][:2] == ["pass"] * 2
    assert verdict_of_gates([probe], findings.metrics) == "pass"
