"""Circuits in other people's layouts, and files that leave open what their circuit is."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from circuiteval.circuits import choose, circuit_from_data, read_circuit
from circuiteval.core import InputError
from tests.circuits.helpers import GPT2, placed
from tests.circuits.readers.test_edge_lists import ONE_LAYER, PATH, names
from tests.circuits.readers.test_graph_files import EDGES, graph

FILES = Path(__file__).parents[2] / "fixtures" / "circuit_layouts"
ALL_HEADS = {f"L{layer}H{head}": layer + head / 20 for layer in range(12) for head in range(12)}


@pytest.fixture
def read(tmp_path):
    def read_saved(name, text, **keys):
        (tmp_path / name).write_text(text)
        return read_circuit(tmp_path / name, **keys)

    return read_saved


@pytest.mark.parametrize("expected", sorted((FILES / "expected").iterdir()), ids=lambda path: path.stem)
def test_a_layout_gives_its_expected_circuit(expected):
    def judged(path):
        stated = read_circuit(path)
        circuit = placed(stated)
        return circuit.digest, circuit.selection, stated.ranking, circuit.caveats, circuit.setup, stated.only_ranks

    (given,) = FILES.glob(f"{expected.stem}.*")
    assert judged(given) == judged(expected)


def test_lists_of_scores_give_each_heads_mean():
    scores = read_circuit(FILES / "head_score_lists.json").ranking.scores
    assert [(str(node), score) for node, score in scores.items()][::4] == [("L5H1", 0.8), ("L7H10", 0.4)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Sender;Receiver;QKV\ninput;m0;\nm0;a8.h6;v\na8.h6;a9.h9;Q\na9.h9;logits;"),
        ("a.csv", "edge,source,destination,keep\nM0->M1,M0,M1,0\n" + "".join(f"{edge},,,1\n" for edge in PATH)),
        ("a.json", json.dumps([dict(zip(("from", "to"), edge.split("->"), strict=True)) for edge in PATH])),
        ("a.json", json.dumps({"M0->M1": 0, "input->M1": 0, "M1->logits": 0} | dict.fromkeys(PATH, 1))),
        ("a.txt", "Resid Start->MLP 0\nMLP 0->A8.6.V\nA8.6->A9.9.Q\nA9.9->Resid End"),
    ],
)
def test_tables_and_masks_of_edges(read, name, text):
    circuit = placed(read(name, text))
    selection = circuit.selection
    assert (set(selection.members), circuit.caveats) == (PATH, ())


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("layer,feature,score\n8,1203,0.5", None, "lists features"),
        ("layer,neuron,latent\n8,3,1203", None, "lists features"),
        ("layer,head,neuron\n8,3,12", None, "has the neuron 12, but its head is '3'"),
        ("node,neuron\nM8N11,12", None, "but its node is 'M8N11'"),
        ("layer,type,neuron\n8,resid,12", None, "but its type is 'resid'"),
        ("layer,neuron\n7,M8N12", None, "has two layers"),
        ("neuron,score\n12,0.5", None, "has no layer"),
        ("layer,neuron\n8,1.203", None, "The neuron is '1.203'"),
        ("layer,neuron\n8,12\n9,", None, "Row 3.*no neuron"),
        ("edge,neuron\nM8->logits,12", None, "edges join whole heads and MLPs"),
        ("source,target,port\ninput,a0.h0<q>,v", None, "can't end an edge"),
        ("node,member\nL1H1,True\nL1H2,False", None, r"'circuit\.columns=\{in_graph:member\}'"),
        ("edge,mask\ninput->logits,1.0\ninput->M0,", None, r"'circuit\.columns=\{in_graph:mask\}'"),
        ("node,effect,attribution\nL1H1,1,2", None, r"'circuit\.columns=\{score:effect\}'"),
        ("node\nL1H1", {"score": "eap"}, "names 'eap', but the fields are 'node'"),
        ("node\nL1H1", {"scor": "eap"}, "Did you mean 'score'"),
        ("L1H1", {"score": "eap"}, "is for a table"),
    ],
)
def test_a_table_that_leaves_a_doubt_is_refused(read, text, columns, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", text, columns=columns)


def test_columns_say_which_field_is_which(read):
    text = "Unit,Is Member,score,effect\nL1H1,yes,1,4\nL1H2,no,2,3"
    circuit = read("a.csv", text, columns={"node": "unit", "in_graph": "is_member", "score": "effect"})
    assert (names(circuit), list(circuit.ranking.scores.values())) == ({"L1H1"}, [4, 3])
    assert names(read("a.csv", text, columns={"node": "unit", "in_graph": None, "score": None})) == {"L1H1", "L1H2"}


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "node\n10.1\n9.9"), ("a.csv", "10.1\n9.9"), ("a.json", "[10.1, 9.9]")],
)
def test_a_head_that_may_have_lost_its_zero_is_refused_where_the_model_has_the_other(read, name, text):
    with pytest.raises(InputError, match="may be L10H1 or L10H10"):
        names(read(name, text))
    assert names(read(name, text), replace(GPT2, n_heads=10)) == {"L10H1", "L9H9"}
    with pytest.raises(InputError, match="may be L10H3 or L10H30"):
        names(read(name, text.replace("10.1", "10.3")), replace(GPT2, n_heads=32))


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "node\n10.1\n9.10"), ("a.json", '["10.1"]'), ("a.yaml", "[10.1]"), ("a.txt", "10.1")],
)
def test_a_head_that_was_kept_as_text_is_read_as_it_is(read, name, text):
    circuit = read(name, text)
    assert "L10H1" in names(circuit) and not circuit.caveats


def test_top_k_is_by_absolute_score_in_the_rankings_universe():
    ranked = circuit_from_data({"scores": {"L0H0": 1, "L0H1": -3, "M0": 2}, "convention": "Mine."}, "c")
    tops = [choose(ranked, top_k=k) for k in (1, 2)]
    assert [list(map(str, top.nodes)) for top in tops] == [["L0H1"], ["M0", "L0H1"]]
    assert {(top.universe, top.caveats) for top in tops} == {("heads_and_mlps", ())}


@pytest.mark.parametrize("members", [("L0H0", "L0H1"), ("input->M0", "M0->logits")])
def test_the_sign_of_listed_scores_is_known_only_where_they_share_it(members):
    def scoring(*scores, helpful=None):
        return placed(circuit_from_data({"scores": dict(zip(members, scores, strict=True))}, "c", helpful))

    assert scoring(3, -1).score_convention is None
    assert "kept" in scoring(3, 0.5).score_convention and "kept" in scoring(3, -1, helpful="positive").score_convention
    assert "turned" in scoring(-3, -1).score_convention


@pytest.mark.parametrize(
    ("data", "info", "choice", "size"),
    [
        ({"scores": {"L9H9": 2, "L9H6": 1}}, GPT2, {}, "top_k"),
        ({"nodes": list(ALL_HEADS), "scores": ALL_HEADS}, GPT2, {}, "top_k"),
        ([{"node": node, "score": score} for node, score in ALL_HEADS.items()], GPT2, {}, "top_k"),
        ([{"node": "L9H9", "score": 2, "keep": False}], GPT2, {}, "top_k"),
        ({"scores": {"input->logits": 2}}, GPT2, {}, "top_edges"),
        (graph(chosen=[], edges=[]), ONE_LAYER, {"level": "nodes"}, "top_k"),
        (graph(chosen=[], edges=[]), ONE_LAYER, {}, "top_edges"),
        (graph(edges=EDGES), ONE_LAYER, {}, "top_edges"),
    ],
)
def test_a_ranking_is_no_circuit_until_it_has_a_size(data, info, choice, size):
    ranked = circuit_from_data(data, "c")
    refusal = placed(ranked, info, **choice).why_no_members
    assert "doesn't say which of them are the circuit" in refusal and f"circuit.{size}=N" in refusal
    count = 2 if info is ONE_LAYER else 1
    circuit = placed(ranked, info, **choice, **{size: count})
    selection = circuit.selection
    assert circuit.why_no_members is None
    assert len(selection) == count


@pytest.mark.parametrize(
    ("data", "size"),
    [
        (list(ALL_HEADS), 144),
        ({"nodes": ["L9H9"], "scores": ALL_HEADS}, 1),
        ([{"node": "L9H9", "score": 2}], 1),
        ({"input->logits": 2}, 1),
    ],
)
def test_chosen_members_are_a_circuit_whatever_is_scored(data, size):
    circuit = placed(circuit_from_data(data, "c"))
    selection = circuit.selection
    assert circuit.why_no_members is None
    assert len(selection) == size
