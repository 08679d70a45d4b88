"""Protocols on tiny models whose true circuit is planted."""

import random

import pytest

from tests import tiny
from tests.engine.helpers import UNFITTED
from tests.protocols.planted import EVERY, PLANTED, built, result

pytestmark = pytest.mark.slow


def values(done, *ids):
    return [done.metric(metric_id).value for metric_id in ids]


@pytest.mark.parametrize("engine", ["fast", "hooks"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_whole_universe_gives_exactly_1_and_the_empty_circuit_0(family, engine):
    whole = result(family, EVERY, ["faith", "c20", "cm2"], engine=engine)
    ids = ("FAITH.normalized", "C20.corrupt_restore", "C20.live_restore")
    assert values(whole, *ids, "FAITH.faithfulness", "CM2.error_boundary_analysis") == [1] * 5
    assert values(result(family, {"nodes": []}, engine=engine), *ids) == [0] * 3


@pytest.mark.parametrize("ablation", UNFITTED)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_only_heads_that_write_are_a_perfect_circuit(family, ablation):
    done = result(family, PLANTED, ablation=ablation, planted=True)
    assert values(done, "FAITH.faithfulness", "FAITH.normalized", "C20.corrupt_restore") == pytest.approx(
        [1] * 3, abs=1e-4
    )
    assert done.metric("FAITH.ld_knockout").value == pytest.approx(done.metric("FAITH.ld_empty").value, abs=1e-4)
    assert done.metric("C20.corrupt_restore").baseline.mean < 0.7


def test_patching_and_weights_find_the_planted_heads():
    done = result("gpt2", PLANTED, "d01", planted=True)
    ids = ("patching_auroc", "attribution_auroc", "hit_rate", "false_alarm_rate")
    assert values(done, *(f"C14.{name}" for name in ids)) == pytest.approx([1, 1, 1, 0], abs=1e-4)
    assert done.metric("C14.v_composition_pval").value < 0.05
    assert done.metric("C14.spectral_norm_ratio").verdict == "undefined"


def test_logit_diff_recovery_is_faithfulness_under_resampling_whatever_the_runs_ablation():
    # In the model as it is, the other heads matter too, and so the ablation does.
    faithfulness = {name: values(result("gpt2", PLANTED, "faith", name), "FAITH.faithfulness")[0] for name in UNFITTED}
    resampled = faithfulness.pop("resample")
    assert all(abs(value - resampled) > 1e-3 for value in faithfulness.values())
    for ablation in ("zero", "resample"):
        done = result("gpt2", PLANTED, "d01", ablation)
        assert done.metric("C14.logit_diff_recovery").value == pytest.approx(resampled, abs=1e-5)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_seed_decides_the_result_and_the_rows_order_doesnt(family):
    def metrics(**changes):
        return result(family, PLANTED, ablation="resample", **{"baseline.prompts": 10} | changes).metrics

    rows = built(family, False)[1]
    first = metrics()
    assert first == metrics() == metrics(rows=random.Random(0).sample(rows, len(rows)))
    other = metrics(seed=1)
    assert other[0].value != first[0].value
    assert other[0].baseline.values != first[0].baseline.values


def test_a5_and_ri3b_differ_between_circuits(tmp_path):
    (tmp_path / "statements.txt").write_text("\n".join(f"{word} ko ba" for word in tiny.WORDS[:20]))
    (tmp_path / "categories.yaml").write_text("one: [ba ko di, ba ko lu]\nother: [te mi na, po pu ka]")
    texts = {
        "protocol.a5.statements": str(tmp_path / "statements.txt"),
        "protocol.ri3b.categories": str(tmp_path / "categories.yaml"),
    }
    one, other = (result("gpt2", nodes, ["a5", "ri3b"], **texts) for nodes in ([(0, 0), (1, 1)], [(2, 2), (2, 3)]))
    for gate in ("A5.epistemic_gradient", "RI3b.boundary_sweep"):
        assert abs(one.metric(gate).value - other.metric(gate).value) > 0.005
