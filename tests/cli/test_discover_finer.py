"""`discover` for neurons and at positions, from its settings to the protocols that read its files."""

from pathlib import Path

import numpy as np
import pytest
import torch

from circuiteval import InputError
from circuiteval.reporting.prose.methods import methods_of
from tests import tiny
from tests.circuits import running
from tests.cli.test_discover import in_python, said
from tests.engine.edge_helpers import FAMILIES, hf_model

pytestmark = pytest.mark.slow
judge = running.judge

PLANTED = {0: [5], 1: [17, 40], 2: [3, 29]}


@torch.no_grad()
def with_planted_neurons(family):
    """A model in which no other neuron writes anything."""
    model = hf_model(family)
    outputs = ("mlp.c_proj.weight", "dense_4h_to_h.weight", "down_proj.weight")
    for layer, weight in enumerate(weight for name, weight in model.named_parameters() if name.endswith(outputs)):
        by_neuron = weight if family == "gpt2" else weight.T
        by_neuron[[unit for unit in range(len(by_neuron)) if unit not in PLANTED[layer]]] = 0
        by_neuron *= 5
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_a_planted_circuit_of_neurons_is_found_exactly(family):
    model = with_planted_neurons(family)
    result = in_python(model, tiny.solved_prompts(model, n=60), level="neurons", within=1e-4)
    assert result.protocols["discover"].settings["method"] == "relp"
    planted = {f"M{layer}N{unit}" for layer, units in PLANTED.items() for unit in units}
    assert set(result.provenance["circuit_nodes"]) == planted
    assert result.metric("DISCOVER.faithfulness").value == pytest.approx(1, abs=1e-4)


def faithfulness_from(file, found, judge, keys=None):
    judged = judge("faith", found.folder / file, keys, prompts=found.folder / "held_out.jsonl")
    assert judged.universe == found.universe
    return judged.metric("FAITH.normalized").value


@pytest.mark.parametrize("universe", ["neurons", "heads_and_neurons"])
def test_the_files_of_a_neuron_circuit_are_read_back(judge, universe):
    own = {"protocol.level": "neurons", "protocol.size": 40, "circuit.universe": universe}
    found = judge("discover", None, own, output="found")
    want = pytest.approx(found.metric("DISCOVER.faithfulness").value, abs=1e-5)
    assert faithfulness_from("circuit.yaml", found, judge) == want
    assert faithfulness_from("importances.json", found, judge, {"circuit.top_k": 40}) == want
    curve = judge("curve", found.folder / "importances.json", prompts=found.folder / "held_out.jsonl")
    assert curve.tables["curve.points"].query("fraction == 1")["f"].to_numpy() == pytest.approx(1)


@pytest.mark.parametrize(("level", "size"), [("nodes", 14), ("neurons", 200), ("edges", 150)])
def test_the_circuit_that_is_written_is_the_pairs_that_were_chosen(judge, level, size):
    own = {"protocol.level": level, "protocol.positions": True, "protocol.size": size, "protocol.training_steps": 4}
    found = judge("discover", None, own, output="found")
    pairs = found.tables["discover.circuit"]
    assert found.metric("DISCOVER.size").value == len(pairs) > pairs.iloc[:, 0].nunique()
    assert len(pairs) == found.tables["discover.curve"].query("chosen")["after_pruning"].max()
    assert "position) pairs" in found.metric("DISCOVER.size").note and "all other tokens as one" in methods_of(found)
    assert set(pairs["position"]) <= {"X", "X+1", "END", "OTHER"} and not Path("found/importances.json").exists()
    want = pytest.approx(found.metric("DISCOVER.faithfulness").value, abs=1e-5)
    assert faithfulness_from("circuit.yaml", found, judge) == want
    assert faithfulness_from("circuit.yaml", found, judge, {"circuit.positions": False}) != want


def test_an_exact_score_at_a_position_is_what_a_knockout_there_costs(judge):
    own = {"protocol.level": "nodes", "protocol.method": "exact", "protocol.held_out": 0}
    found = judge("discover", None, own | {"protocol.positions": ["X", "END"], "protocol.within": 1e-6})
    best = found.tables["discover.scores"].query("position == 'X'").iloc[0]  # X is never the last token here
    lds = judge("faith", {"nodes": [best["node"]], "at": ["X"]}).tables["faith.prompts"]
    assert best["score"] == pytest.approx(np.mean(lds["ld_full"] - lds["ld_knockout"]), abs=1e-5)
    assert "ablated at all other tokens" in methods_of(found) and "add OTHER" in said(found)


def test_patching_estimates_the_neurons_effects_and_ranks_them_as_eap_does(judge):
    ranked = judge("patching", ["M0N3", "M1N5", "M2N7"], output="ranked")
    own = {"protocol.level": "neurons", "protocol.method": "eap", "protocol.held_out": 0, "protocol.size": 5}
    found = judge("discover", None, own)
    assert "estimate" in ranked.metric("PATCHING.largest_effect").note
    judged = judge("c22", "ranked/ranking.json", {"circuit.top_k": 5, "prompts.fresh": False})
    assert judged.provenance["circuit_nodes"] == found.provenance["circuit_nodes"]


@pytest.mark.usefixtures("no_weights")
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"protocol.level": "neurons", "protocol.method": "exact"}, "each of 384 neurons, which is too many"),
        ({"protocol.method": "relp", "protocol.metric": "kl"}, "The KL's gradient is 0"),
        ({"protocol.positions": ["S2"]}, "'S2', which not every prompt has"),
        ({"protocol.positions": 3}, "true, false, or the names of positions"),
        ({"protocol.positions": "END", "protocol.size": 263}, r"only 262 \(edge, position\) pairs"),
    ],
)
def test_mistakes_are_refused_before_the_weights_load(judge, keys, message):
    with pytest.raises(InputError, match=message):
        judge("discover", None, keys)


def test_another_architecture_is_told_to_find_neurons_by_eap_ig_and_can():
    model = tiny.hf_model("gptj")
    with pytest.raises(InputError, match=r"another architecture\. Use protocol\.method=eap_ig"):
        in_python(model, level="neurons")
    assert in_python(model, level="neurons", method="eap_ig", size=2).metric("DISCOVER.size").value == 2
