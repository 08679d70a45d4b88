import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from circuiteval.circuits import HEADS, choose, circuit_from_data, read_circuit
from circuiteval.circuits.components import Node
from circuiteval.circuits.readers.spelling import parse_node
from circuiteval.core.errors import InputError
from tests.circuits.helpers import selection_in

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)
GOLDEN = Path(__file__).parents[2] / "golden"
HEAD_SPELLINGS = ["L{}H{}", "l{}h{}", "a{}.h{}", "A{}.{}", "{}.{}", "({}, {})", "[{}, {}]"]
MLP_SPELLINGS = ["M{}", "m{}", "MLP {}"]


@pytest.fixture
def read(tmp_path):
    def read_saved(name, text, helpful=None):
        (tmp_path / name).write_text(text)
        return read_circuit(tmp_path / name, helpful)

    return read_saved


def names(nodes):
    return [str(node) for node in nodes]


@pytest.mark.parametrize(
    "value", [*(spelling.format(9, 10) for spelling in HEAD_SPELLINGS), [9, 10], (np.int64(9), "10"), Node(9, 10)]
)
def test_spellings_of_a_head(value):
    assert parse_node(value) == Node(9, 10)


@pytest.mark.parametrize("value", ["M3", "m3", "MLP 3", " mlp3 ", Node.mlp(3)])
def test_spellings_of_an_mlp(value):
    assert parse_node(value) == Node.mlp(3)


@pytest.mark.parametrize("value", [10.10, np.float32(9.5)])
def test_a_float_is_refused_with_the_reason(value):
    with pytest.raises(InputError, match=r"10\.10 and 10\.1 .* L10H10"):
        parse_node(value)


@pytest.mark.parametrize("value", [9, "9", "L9", "L9H-1", [9, -1], [True, 1], [9.0, 1], [1, 2, 3], None, "9.9.9"])
def test_what_is_no_node_is_refused(value):
    with pytest.raises(InputError, match="L9H9"):
        parse_node(value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "[9.9, 10.10, MLP 3]"),
        ("c.yaml", "nodes: [(9, 9), [10, 10], m3]"),
        ("c.yml", "Nodes: L9H9, 10.10 M3"),
        ("c.yaml", "mover:\n- [9, 9]\n- 10.10\nother: {nodes: [M3]}"),
        ("c.yaml", yaml.dump([(9, 9), (10, 10), "M3"])),
        ("c.yaml", "L9H9\n10.10\nM3\n"),
        ("c.json", '[9.9, 10.10, "M3"]'),
        ("c.json", '{"roles": {"a": [[9, 9], [10, 10]]}, "nodes": ["M3"], "model": null}'),
        ("c.jsonl", '{"layer": 9, "head": 9}\n{"node": 10.10}\n{"layer": 3, "type": "mlp"}'),
        ("c.txt", "# mine\nL9H9  # the best\n\n10.10\nMLP 3\n"),
        ("c.txt", "[(9, 9), (10, 10), 'M3']"),
        ("c.txt", "movers: a9.h9 A10.10\nothers:\n- M3"),
        ("c.txt", "nodes: [L9H9, 10.10, M3]"),
        ("c.csv", "sep=,\n9,9\n10,10\nM3,"),
        ("c.csv", "My circuit\nNode;Role\nL9H9;a\n10.10;a\n;\nM3;b"),
        ("c.csv", "head,layer\n9,9\n10,10\nmlp,3"),
        ("c.csv", ",layer,head,type\n0,9,9.0,attn\n1,10,10.0,attn\n2,3,,mlp"),
        ("c.csv", "node,in_circuit\nL9H9,TRUE\nL10H10,1\nM3,yes\nL0H0,False"),
    ],
)
def test_formats_give_the_same_circuit(read, name, text):
    circuit = read(name, text)
    assert names(circuit.nodes) == ["M3", "L9H9", "L10H10"]
    assert circuit.caveats == ()


def test_roles_positions_and_model_are_kept():
    circuit = read_circuit(GOLDEN / "ioi_positions.yaml")
    assert (circuit.name, circuit.model, len(circuit.members)) == ("ioi_positions", "openai-community/gpt2", 26)
    assert names(circuit.roles["name_mover"]) == ["L9H9", "L9H6", "L10H0"]
    assert {("L2H2", ("S1+1",)), ("L10H10", ("END",)), ("L5H5", ("S2",))} < selection_in(circuit).members.items()


def test_a_role_takes_the_outer_positions_unless_it_has_its_own():
    roles = {"a": ["L0H0"], "b": {"nodes": ["L1H1"], "at": []}, "c": {"nodes": ["L0H0"], "at": "S2"}}
    circuit = circuit_from_data({"at": ["END"], "roles": roles, "task": "ioi", "description": "x"}, "mine")
    assert (selection_in(circuit, 2, 2).members, circuit.task) == ({"L0H0": ("END", "S2"), "L1H1": ()}, "ioi")


def test_a_file_may_state_its_universe_and_a_bare_role_may_still_have_that_name(read):
    assert len(selection_in(read("c.yaml", "universe: heads_and_mlps\nnodes: [L0H0]"), 2, 2).graph) == 6
    assert names(read("c.yaml", "universe: [L0H0]\nother: [L0H1]").roles["universe"]) == ["L0H0"]


def test_an_array_of_pairs_is_a_circuit():
    assert names(circuit_from_data(np.array([[9, 6], [9, 9]]), "mine").nodes) == ["L9H6", "L9H9"]


def test_the_empty_circuit_must_be_explicit(read):
    assert read("c.yaml", "nodes: []").members == ()
    assert read("c.yaml", "nodes: []\nscores: {L1H1: 1}").members == ()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.yaml", "", "empty"),
        ("c.txt", "# nothing\n", "empty"),
        ("c.csv", "node\n", "no rows"),
        ("c.json", "{}", "empty"),
        ("c.yaml", "nodes:", "no nodes"),
        ("c.yaml", "model: gpt2", "no `nodes`"),
        ("c.yaml", "modle: gpt2\nnodes: [L9H9]", "Did you mean 'model'"),
        ("c.yaml", "roles: {a: {nodes: [L9H9], pos: END}}", "Role 'a': Unknown"),
        ("c.yaml", "universe: head\nnodes: [L9H9]", "Did you mean 'heads'"),
        ("c.yaml", "nodes: [9, 6]", "isn't a head"),
        ("c.yaml", "9: [6, 9]", "role's name"),
        ("c.yaml", "L9H9: [L9H6]", "`scores`"),
        ("c.yaml", "version: 1.0\nmover: [L9H9]", "head or a setting"),
        ("c.txt", "threshold: 0.5\nL9H9", "head or a setting"),
        ("c.txt", "Layer 9: 6, 9", "isn't a head"),
        ("c.txt", "L9: [6, 9]", "isn't in L9"),
        ("c.txt", "L9H9 0.5\nL9H6 0.4", "head or a score"),
        ("c.txt", "L9H9\nL9H6x", "Line 2"),
        ("c.csv", "L9H9\n#NAME?", "spreadsheet error"),
        ("c.csv", "node\n10.1\n9.9\n10.1", "zero lost"),
        ("c.csv", "layer,head\n9,9.0", "L9H9 or L9H0"),
        ("c.csv", "layer,head\n9,", "no head"),
        ("c.csv", "node,score\nL1H1,1\nl1h1,2", "another score"),
        ("c.csv", "node,score\nL1H1,nan", "finite"),
        ("c.csv", "node;score\nL1H1;1,234\nL1H2;2", "ambiguous"),
        ("c.yaml", "scores: {L1H1: 1, 1.1: 2}", "twice"),
    ],
)
def test_unclear_files_are_refused(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read(name, text)


@pytest.mark.parametrize(
    ("text", "caveat"),
    [
        ("node,note\nL1H1,new", "'note'"),
        ("node,role\nL1H1,mover\nL1H2,Mover", "look alike"),
    ],
)
def test_what_may_be_misread_gets_a_caveat(read, text, caveat):
    (only,) = read("c.csv", text).caveats
    assert caveat in only


def test_a_table_of_scores_is_ranked_by_the_given_sign(read):
    circuit = read("c.csv", "node;score\nL1H1;-2,5\nM0;1e-1\nL0H0;−1", helpful="negative")
    assert circuit.ranking.scores == {Node(1, 1): 2.5, Node.mlp(0): -0.1, Node(0, 0): 1.0}
    assert "turned" in circuit.ranking.convention
    assert (len(circuit.nodes), names(choose(circuit, top_k=1).nodes), circuit.caveats) == (3, ["L1H1"], ())


@pytest.mark.parametrize("name", ["ranking.json", "ranking.yaml"])
def test_our_own_ranking_reads_back_exactly(read, name):
    scores = {"L9H9": 0.1 + 0.2, "L10H7": -3.0, "M0": 1e-07}
    data = {"model": "gpt2", "nodes": ["L9H9"], "scores": scores, "convention": "Mine.", "ranked_on": ["0123e45678"]}
    circuit = read(name, json.dumps(data))
    assert {str(node): score for node, score in circuit.ranking.scores.items()} == scores
    assert (circuit.ranking.convention, circuit.ranked_on) == ("Mine.", {"0123e45678"})
    assert (names(circuit.nodes), circuit.caveats) == (["L9H9"], ())


def test_helpful_needs_scores(read):
    with pytest.raises(InputError, match="there are none"):
        read("c.txt", "L1H1", helpful="negative")


@st.composite
def spelt_nodes(draw):
    index = st.integers(0, 40)
    nodes = draw(
        st.sets(st.builds(Node, index, index, st.just(HEADS)) | st.builds(Node.mlp, index), min_size=1, max_size=8)
    )
    return {n: draw(st.sampled_from(MLP_SPELLINGS if n.is_mlp else HEAD_SPELLINGS)).format(*n[:2]) for n in nodes}


LAYOUTS = {
    "lines.txt": "\r\n".join,
    "line.txt": ", ".join,
    "flow.yaml": lambda texts: f"nodes: [{', '.join(texts)}]",
    "block.yaml": lambda texts: "role:\n" + "".join(f"  - {text}\n" for text in texts),
    "list.json": json.dumps,
    "table.csv": lambda texts: "Node;role\n" + "".join(f"{text};a\n" for text in texts),
}


@pytest.mark.slow
@SEEDED
@given(spelt_nodes(), st.sampled_from(sorted(LAYOUTS)), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_spelling_in_any_layout_reads_back(tmp_path_factory, spelt, layout, encoding):
    path = tmp_path_factory.getbasetemp() / layout
    path.write_bytes(LAYOUTS[layout](list(spelt.values())).encode(encoding))
    assert read_circuit(path).nodes == sorted(spelt)


def test_ranked_on_needs_no_scores_and_must_list_fingerprints():
    assert circuit_from_data({"nodes": ["L9H9"], "ranked_on": ["0123e45678"]}, "c").ranked_on == {"0123e45678"}
    with pytest.raises(InputError, match="list of prompt fingerprints"):
        circuit_from_data({"nodes": ["L9H9"], "ranked_on": "my prompts"}, "c")
