"""The set-up that a circuit's file states, and the one that other tools' graphs imply."""

import json

import pytest
import yaml

from circuiteval.circuits import circuit_from_data, read_circuit
from circuiteval.circuits.circuit import StatedSetup
from circuiteval.core import InputError

STATED = {"ablation": "counterfactual", "counterfactual": "abc", "bos": False, "scoring": "one_token", "seed": 0}
GRAPH = {"cfg": {"n_layers": 2, "n_heads": 2}, "nodes": {"input": True, "m0": True}, "edges": {"input->m0": True}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.yaml",
            yaml.safe_dump({"nodes": ["M0"], "setup": STATED}),
        ),
        ("a.json", json.dumps({"nodes": ["M0"], "setup": STATED})),
        ("graph.json", json.dumps({"circuiteval": {"setup": STATED}, **GRAPH})),
    ],
)
def test_a_file_states_its_setup(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    circuit = read_circuit(tmp_path / name)
    assert (circuit.setup, circuit.from_other_tool) == (StatedSetup(**STATED), False)


@pytest.mark.parametrize(
    ("data", "foreign"),
    [
        (GRAPH, True),
        ([["tok_embeds", "m0"], ["m0", "resid_post"]], True),
        ({"circuiteval": {}, **GRAPH}, False),
        (["input->M0", "M0->logits"], False),
        ({"setup": ["M0"]}, False),
    ],
)
def test_only_another_tools_graph_implies_the_counterfactual_ablation(data, foreign):
    circuit = circuit_from_data(data, "a")
    assert (circuit.setup, circuit.from_other_tool) == (StatedSetup("counterfactual" if foreign else None), foreign)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("mean", "`setup`: Expected a mapping"),
        ({"ablations": "mean"}, "Did you mean 'ablation'"),
        ({"ablation": ["mean"]}, "`ablation` should be text"),
        ({"scoring": "sum"}, "Unknown scoring 'sum'"),
        ({"seed": -1}, "from 0 to 4294967295"),
        ({"seed": 2**32}, "from 0 to 4294967295"),
        ({"bos": "maybe"}, "`bos` is 'maybe'. Write true or false"),
    ],
)
def test_a_bad_setup_is_refused(setup, message):
    with pytest.raises(InputError, match=message):
        circuit_from_data({"nodes": ["M0"], "setup": setup}, "a")


def test_a_circuit_in_another_encoding_is_read_once_that_is_named(tmp_path):
    (tmp_path / "a.txt").write_bytes("Анна: M0".encode("cp1251"))
    with pytest.raises(InputError, match=r"circuit\.encoding="):
        read_circuit(tmp_path / "a.txt")
    assert list(read_circuit(tmp_path / "a.txt", encoding="cp1251").roles) == ["Анна"]
