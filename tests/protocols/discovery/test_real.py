"""Known circuits, found again in GPT-2."""

import os

import pytest

from circuiteval import evaluate
from tests.prompts.test_public_files import PUBLIC, needs_public


@needs_public
@pytest.mark.real
@pytest.mark.skipif(not os.environ.get("GOLDEN_ALL"), reason="it takes minutes, so it runs with GOLDEN_ALL=1")
def test_eap_igs_notebook():
    own = {"protocol.metric": "prob_diff", "protocol.size": 200, "protocol.held_out": 0, "baseline.sets": 0}
    own["protocol.method"] = "eap_ig"
    result = evaluate("gpt2", None, PUBLIC / "greater_than_data.csv", "discover", "counterfactual", settings=own)
    assert result.metric("DISCOVER.size").value == 150
    assert result.metric("DISCOVER.prob_diff_circuit").value == pytest.approx(0.7449, abs=0.002)


@pytest.mark.real
@pytest.mark.skipif(not os.environ.get("GOLDEN_ALL"), reason="it takes minutes, so it runs with GOLDEN_ALL=1")
def test_a_few_hundred_learned_edges_do_ioi():
    result = evaluate("gpt2", None, "ioi", "discover", settings={"protocol.retrainings": 0, "baseline.sets": 0})
    assert result.metric("DISCOVER.size").value <= 500 and result.metric("DISCOVER.kl").value < 0.45
    assert 0.8 <= result.metric("DISCOVER.faithfulness").value <= 1.2


@pytest.mark.real
def test_a_short_training_makes_few_edges_more_faithful_on_other_prompts():
    own = {"protocol.size": 10, "protocol.training_steps": 60, "protocol.retrainings": 0}
    result = evaluate("pythia-70m", None, "pronoun", "discover", settings=own | {"prompts.n": 40, "baseline.sets": 0})
    first_order = result.tables["discover.first_order_curve"].set_index("size")
    assert abs(1 - result.metric("DISCOVER.faithfulness").value) < abs(1 - first_order["f"][10]) - 0.1


@pytest.mark.real
def test_the_name_movers_are_found_at_the_end_and_the_induction_heads_at_s2():
    own = {"protocol.level": "nodes", "protocol.positions": True, "protocol.size": 40, "protocol.method": "eap"}
    own |= {"protocol.held_out": 0, "prompts.n": 10, "baseline.sets": 0}
    pairs = evaluate("gpt2", None, "ioi", "discover", settings=own).tables["discover.circuit"]
    strongest = pairs.drop_duplicates("node").set_index("node")["position"]
    assert set(strongest[["L9H9", "L9H6", "L10H0"]]) == {"END"}
    assert set(strongest[["L5H5", "L6H9"]]) == {"S2"}
