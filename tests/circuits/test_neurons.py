"""Circuits of neurons: how they are read, placed, stored and drawn at random."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import transformers
import yaml

from circuiteval.circuits import NEURONS, circuit_from_data, circuit_of, graph_of, read_circuit, selection_from_record
from circuiteval.circuits.placing import searched_graph
from circuiteval.circuits.writers import circuit_yaml
from circuiteval.core import InputError
from circuiteval.models.info import make_model_info
from tests import tiny
from tests.circuits.helpers import GPT2, placed

MODEL = replace(GPT2, n_layers=3, n_heads=2, d_mlp=40)
MIXED = {"nodes": ["M0N1"], "roles": {"a": {"nodes": ["L1H1", "M1", "M2N7"], "at": ["END", "OTHER(S2/END)"]}}}


def selection_of(data, info=MODEL, **choice):
    return placed(circuit_from_data(data, "c"), info, **choice).selection


def test_nodes_are_numbered_by_layer_with_the_heads_first():
    graph = graph_of("heads_and_neurons", MODEL)
    assert graph.names[40:45] == ["M0N38", "M0N39", "L1H0", "L1H1", "M1N0"]
    assert [graph.number_of(name) for name in graph.names] == list(range(126))
    assert [graph.number_of(name) for name in ("M0N40", "M3N0", "L0H2", "M0")] == [None] * 4
    assert [graph.nodes[i] for i in graph.nodes.in_order(np.arange(126))] == sorted(graph.nodes)
    assert graph != replace(graph, d_mlp=41)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "M1N3, m2.n39"),
        ("a.txt", "L1N3\nMLP 2 neuron 39"),
        ("a.json", '{"M1N3": true, "M2N39": true, "M0N0": false}'),
        ("a.csv", "Layer;Neuron\n1;3\n2;39.0"),
        ("a.csv", "neuron\nM1N3\nM2N39"),
        ("a.csv", "node,neuron\nM1,3\nmlp 2,39"),
        ("a.csv", "layer,type,neuron_idx\n1,mlp,3\n2,MLP,39"),
        ("a.csv", "node,layer,head,neuron\nM1N3,1,-1,3\nM2N39,2,-1,39"),
    ],
)
def test_neurons_are_read_as_people_write_them(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    selection = placed(read_circuit(tmp_path / name), MODEL).selection
    assert (selection.graph.universe, list(selection.members)) == ("neurons", ["M1N3", "M2N39"])


def test_a_table_of_scored_neurons_is_a_circuit_and_a_ranking():
    (file,) = Path(__file__).parents[1].glob("fixtures/**/neurons.csv")
    stated = read_circuit(file)
    info = replace(GPT2, d_mlp=3072)
    assert placed(stated, info).selection.size == "6 of 36,864 neurons"
    best = placed(stated, info, top_k=2)
    assert dict(zip(best.selection.members, best.member_scores, strict=True)) == {"M8N1203": 0.9, "M9N77": 0.8}


def test_a_table_that_scores_every_neuron_only_ranks_them():
    names = graph_of("heads_and_neurons", MODEL).names
    neurons = [name for name in names if name.startswith("M")]
    for listed, only_ranks in ((neurons, True), (names, True), (names[:-1], False)):
        circuit = placed(circuit_from_data([{"node": name, "score": 1} for name in listed], "c"), MODEL)
        assert bool(circuit.why_no_members) == only_ranks


def test_a_table_may_mix_heads_and_neurons():
    rows = [{"layer": 1, "head": 1, "neuron": None}, {"layer": 1, "head": None, "neuron": 1}]
    assert selection_of(rows).size == "1 head and 1 neuron out of 6 heads and 120 neurons"


def test_an_mlp_stands_for_all_its_neurons():
    whole = selection_of(["L0H1", "M1"], universe="heads_and_neurons")
    assert whole == selection_of(["L0H1", *(f"M1N{unit}" for unit in range(40))])
    assert whole == selection_of(["L0H1", "M1"], level="neurons")
    assert whole.graph.listing(whole) == {"L0H1": (), "M1": ()}
    uneven = selection_of({"roles": {"a": {"nodes": "M1", "at": "END"}, "b": {"nodes": "M1N2", "at": "S2"}}})
    assert Counter(uneven.graph.listing(uneven).values()) == {("END",): 39, ("END", "S2"): 1}


def test_an_mlps_score_ranks_none_of_its_neurons():
    circuit = placed(circuit_from_data({"scores": {"M1": 9, "M0N1": 2, "M0N2": 1}}, "c"), MODEL, top_k=1)
    assert list(circuit.selection.members) == ["M0N1"]
    assert "The scores of 1 MLP were left out" in circuit.caveats[0]


@pytest.mark.parametrize("data", [MIXED, {"nodes": ["L0H1", "M2"], "at": "S2, END"}, []])
def test_a_circuit_comes_back_from_its_file_and_from_its_record(data):
    selection = selection_of(data)
    again = placed(circuit_from_data(yaml.safe_load(circuit_yaml(selection, {})), "c"), MODEL)
    assert (again.selection, again.digest, again.caveats) == (selection, circuit_of(selection).digest, ())
    record = selection.to_record() | {"n_layers": 3, "n_heads": 2, "d_mlp": 40}
    assert selection_from_record(selection.graph.universe, record) == selection
    assert len(record["circuit_nodes"]) <= 4


def test_a_size_is_also_in_pairs_where_all_members_have_positions():
    assert selection_of({"nodes": "M0N1 M0N2", "at": "S2, END"}).size == "2 of 120 neurons, as 4 (node, position) pairs"
    assert "pairs" not in selection_of(MIXED).size


def test_many_neurons_are_counted_and_few_are_named():
    many = selection_of({"nodes": ["M2N0"], "roles": {"a": {"nodes": [f"M0N{i}" for i in range(13)], "at": "END"}}})
    assert many.graph.describe(many).endswith("stored with the result: 13 at END and 1 at every position")
    few = selection_of(MIXED)
    assert "L1H1, M1 and M2N7 at END and OTHER(S2/END)" in few.graph.describe(few)


@pytest.mark.parametrize(
    ("data", "choice", "message"),
    [
        (["M1N40"], {}, "layers 0 to 2 and neurons 0 to 39"),
        (["M3N0"], {}, "layers 0 to 2 and neurons 0 to 39"),
        ([[1, 30]], {}, "A neuron is written like M1N30"),
        (["M1N3"], {"universe": "heads_and_mlps"}, "no neuron is ever ablated.*circuit.universe=neurons"),
        (["M1N3", "L0H0"], {"universe": "neurons"}, "circuit.universe=heads_and_neurons"),
        (["L0H0"], {"universe": "heads", "level": "neurons"}, "the universe `heads` has none"),
        (["M1N3->logits"], {}, "can't begin an edge"),
    ],
)
def test_a_neuron_that_doesnt_fit_is_refused(data, choice, message):
    with pytest.raises(InputError, match=message):
        selection_of(data, **choice)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        *((name, "mixture of experts") for name in ("Mixtral", "Qwen2Moe", "DeepseekV3", "GptOss", "Dbrx", "Llama4")),
        ("Bloom", "doesn't give one width"),
    ],
)
def test_a_model_without_one_list_of_neurons_is_refused_by_its_config(config, message):
    info = make_model_info("m", "", getattr(transformers, f"{config}Config")(), tiny.hf_tokenizer(), True)
    with pytest.raises(InputError, match=message):
        selection_of(["M0N1"], info)
    with pytest.raises(InputError, match=message):
        searched_graph(info, "neurons", "auto")
    assert selection_of(["L0H1", "M0"], info)


def tenths_for(selection):
    """Give each set of positions its own made-up tenths."""
    rng = np.random.default_rng(0)
    tenths = {}
    for place in selection.graph.activity_places(selection):
        tenths[place] = np.zeros(len(selection.graph), dtype=np.int8)
        selection.graph.nodes.by_layer(tenths[place], NEURONS)[:] = [rng.permutation(40) // 4 for _ in range(3)]
    return tenths


def strata(selection, tenths, by_layer=True):
    members = zip(selection.indices, selection.graph.nodes_of(selection), selection.members.values(), strict=True)
    return Counter(
        (node.kind, node.layer * by_layer, at, tenths[at][i] if node.kind == NEURONS else 0) for i, node, at in members
    )


@pytest.mark.parametrize("match", ["layer", "uniform"])
def test_a_random_set_has_each_members_kind_positions_and_tenth(match):
    selection = selection_of({"nodes": "M0N1 M0N2 M2N9", "roles": {"a": {"nodes": "L1H1 M1N4 M2N7", "at": "END"}}})
    tenths = tenths_for(selection)
    sets = selection.others_like(30, 0, match, tenths)
    assert len(sets) == 30
    assert all(strata(each, tenths, match == "layer") == strata(selection, tenths, match == "layer") for each in sets)
    assert any(strata(each, tenths) != strata(selection, tenths) for each in sets) == (match == "uniform")


def test_a_random_set_is_as_large_where_two_positions_want_the_same_neurons():
    halves = [[f"M0N{unit}" for unit in range(start, 40, 2)] for start in (0, 1)]
    selection = selection_of({"nodes": halves[0], "roles": {"a": {"nodes": halves[1], "at": "END"}}})
    for each in selection.random_like(5, 0, "layer", tenths=tenths_for(selection)):
        assert (each.indices, len(each.at)) == (selection.indices, 20)


def test_a_neuron_that_is_added_is_like_a_member():
    selection = selection_of({"nodes": "M0N1 M2N7", "at": "END"})
    tenths = tenths_for(selection)
    rng = np.random.default_rng(0)
    added = Counter()
    for _ in range(10):
        added += strata(selection.graph.inflated(selection, rng, tenths), tenths) - strata(selection, tenths)
    assert added.total() == 10 and added.keys() == strata(selection, tenths).keys()


def test_beside_another_level_a_neuron_is_its_mlp():
    neurons, heads, with_mlps = map(selection_of, (["M1N3", "M1N4"], ["L0H1"], ["L0H1", "M1"]))
    assert list(neurons.comparable_with(with_mlps).members) == ["M1"]
    assert neurons.graph.meets(with_mlps.graph) and not neurons.graph.meets(heads.graph)
