"""EAP-IG and MIB graphs. Their edges have tests in test_edge_files.py."""

import json
from fractions import Fraction
from functools import partial

import pytest
import torch

from circuiteval.circuits import choose, circuit_from_data, read_circuit
from circuiteval.circuits.circuit import NodeRanking
from circuiteval.circuits.components import Node
from circuiteval.core.errors import InputError

CFG = {"n_layers": 1, "n_heads": 2, "parallel_attn_mlp": False, "d_model": 8}
SOURCES = ["input", "a0.h0", "a0.h1", "m0"]
READERS = [f"a0.h{head}<{letter}>" for letter in "qkv" for head in range(2)]
TARGETS = [*READERS, "m0", "logits"]
EDGES = [("input", reader) for reader in READERS] + [(s, "m0") for s in SOURCES[:3]] + [(s, "logits") for s in SOURCES]
SCORES = {
    ("input", "a0.h0<v>"): 3.0,
    ("a0.h0", "m0"): 1.0,
    ("a0.h0", "logits"): 2.0,
    ("m0", "logits"): 1.0,
    ("a0.h1", "logits"): -0.25,
}
CHOSEN_EDGES = list(SCORES)[:4]
CHOSEN = ["input", "a0.h0", "m0", "logits"]
RANKING = {Node(0, 0): 3.0, Node(0, 1): -0.25, Node.mlp(0): 1.0}

as_nodes = partial(choose, level="nodes")


def graph(sign=1, chosen=CHOSEN, edges=CHOSEN_EDGES):
    return {
        "cfg": CFG,
        "nodes": {name: {"in_graph": name in chosen} for name in [*SOURCES, "logits"]},
        "edges": {"->".join(e): {"score": sign * SCORES.get(e, 0.0), "in_graph": e in edges} for e in EDGES},
    }


def tensors(sign=1):
    return {
        "cfg": CFG,
        "src_nodes": SOURCES,
        "dst_nodes": TARGETS,
        "nodes_in_graph": torch.tensor([name in CHOSEN for name in SOURCES]),
        "edges_in_graph": torch.tensor([[(s, t) in CHOSEN_EDGES for t in TARGETS] for s in SOURCES]),
        "edges_scores": torch.tensor([[sign * SCORES.get((s, t), 0.0) for t in TARGETS] for s in SOURCES]),
    }


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("form", ["new.json", "old.json", "graph.pt"])
def test_every_form_and_sign_gives_the_same_circuit(tmp_path, form, sign):
    data = graph(sign)
    if form == "old.json":
        data["cfg"] = {"n_layers": 1, "n_heads": 2, "parallel_attn_mlp": False}
        data["nodes"] = {name: entry["in_graph"] for name, entry in data["nodes"].items()}
    if form == "graph.pt":
        torch.save(tensors(sign), tmp_path / form)
    else:
        (tmp_path / form).write_text(json.dumps(data))
    circuit = as_nodes(read_circuit(tmp_path / form))
    assert (circuit.nodes, circuit.architecture[:2]) == ([Node.mlp(0), Node(0, 0)], (1, 2))
    assert circuit.ranking.scores == RANKING
    assert ("turned" in circuit.ranking.convention) == (sign < 0)
    (caveat,) = circuit.caveats
    assert "4 of 13 edges" in caveat and "1 head and 1 MLP" in caveat


def test_node_scores_come_before_edge_scores():
    data = graph()
    for name, score in {"input": -4.0, "a0.h0": -1.0, "a0.h1": -3.0, "m0": float("nan")}.items():
        data["nodes"][name]["score"] = score
    circuit = circuit_from_data(data, "g")
    assert circuit.ranking.scores == {Node(0, 0): 1.0, Node(0, 1): 3.0}
    assert "1 of the graph's nodes have no score" in as_nodes(circuit).caveats[1]


def test_edges_alone_choose_their_nodes():
    circuit = circuit_from_data(graph(chosen=[]), "g")
    assert circuit.nodes == [Node.mlp(0), Node(0, 0)]
    assert "aren't marked in" in as_nodes(circuit).caveats[1]


def test_an_unclear_sign_is_never_guessed():
    data = graph()
    data["edges"]["input->a0.h0<v>"]["score"] = -3.0
    assert circuit_from_data(data, "g").ranking == NodeRanking(RANKING, None)
    assert "circuit.helpful says" in circuit_from_data(data, "g", helpful="positive").ranking.convention


def test_a_given_sign_wins_and_the_conflict_is_reported():
    circuit = circuit_from_data(graph(), "g", helpful="negative")
    assert circuit.ranking.best_first()[0] == Node(0, 1)
    assert "looks positive" in as_nodes(circuit).caveats[1]


def test_a_partly_scored_graph_is_not_ranked():
    data = graph()
    del data["edges"]["a0.h0->m0"]["score"]
    circuit = circuit_from_data(data, "g")
    assert circuit.ranking is None and "no score" in as_nodes(circuit).caveats[1]


def test_the_mlps_that_a_graph_leaves_out_are_ablated():
    circuit = as_nodes(circuit_from_data(graph(sign=0, chosen=["a0.h0"], edges=[("a0.h0", "logits")]), "g"))
    assert (circuit.nodes, circuit.universe, len(circuit.caveats)) == ([Node(0, 0)], "heads_and_mlps", 1)


def test_caveats_describe_the_circuit_that_top_k_leaves():
    (caveat,) = as_nodes(circuit_from_data(graph(chosen=["a0.h1"]), "g"), top_k=2).caveats
    assert "evaluated as the ranking's top 1 head and 1 MLP" in caveat


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cfg": {}}, "n_layers"),
        ({"cfg": {**CFG, "n_heads": 1}}, "names L0H1"),
        ({"nodes": ["a0.h0"]}, "mappings"),
        ({"nodes": {"a0.h0": {"in_graph": "false"}}}, "true or false"),
        ({"edges": {"a5.h5->logits": True}}, "doesn't join"),
    ],
)
def test_a_broken_graph_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        circuit_from_data(graph() | change, "g")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tensors() | {"extra": Fraction(1, 3)}, "unpickled"),
        (tensors() | {"nodes_in_graph": torch.ones(3)}, "shape"),
        (tensors() | {"nodes_in_graph": torch.full((4,), 0.5)}, "true and false"),
        (torch.ones(2), "isn't an EAP-IG graph"),
    ],
)
def test_a_pt_file_that_is_no_plain_graph_is_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "g.pt")
    with pytest.raises(InputError, match=message):
        read_circuit(tmp_path / "g.pt")
