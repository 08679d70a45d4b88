"""Edges that are kept only at some positions."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import yaml

from circuiteval.circuits import circuit_from_data, circuit_of, read_circuit, selection_from_record
from circuiteval.circuits.writers import circuit_yaml
from tests.circuits.helpers import GPT2, placed

MODEL = replace(GPT2, n_layers=3, n_heads=4)
CIRCUIT = {
    "edges": ["input->M0"],
    "roles": {
        "early": {"edges": ["M0->L1H2", "M0->M1"], "at": "S2"},
        "late": {"edges": ["M0->L1H2.q", "L1H2->logits"], "at": ["END"]},
    },
}
MEMBERS = {
    "input->M0": (),
    "M0->L1H2.q": ("END", "S2"),
    "M0->L1H2.k": ("S2",),
    "M0->L1H2.v": ("S2",),
    "L1H2->logits": ("END",),
}


def circuit(data=CIRCUIT, **choice):
    return placed(circuit_from_data(data, "c"), MODEL, **choice)


def test_an_edge_has_the_positions_of_all_its_listings_and_pruning_ignores_them():
    assert (circuit().selection.members, circuit().size_before_pruning) == (MEMBERS, 6)
    assert not any("more than once" in caveat for caveat in circuit().caveats)
    also_everywhere = circuit(CIRCUIT | {"edges": ["input->M0", "L1H2->logits"]})
    assert also_everywhere.selection.members == MEMBERS | {"L1H2->logits": ()}


def test_a_table_gives_the_same(tmp_path):
    rows = [f'{edge},"{", ".join(at)}"' for edge, at in MEMBERS.items()]
    (tmp_path / "a.csv").write_text("\n".join(["edge,position", *rows]))
    assert placed(read_circuit(tmp_path / "a.csv"), MODEL).selection == circuit().selection


def test_the_best_edges_keep_their_positions():
    scores = {"input->M0": 3, "M0->logits": 2, "input->logits": 1}
    best = circuit({"scores": scores, "at": "END"}, top_edges=2).selection
    assert best.members == {"input->M0": ("END",), "M0->logits": ("END",)}


def test_the_digest_has_the_positions_and_is_unchanged_without_them():
    plain = circuit({"edges": ["input->M0", "M0->L1H2", "M0->M1", "L1H2->logits"]})
    ignored = circuit(positions=False)
    assert (ignored.selection, ignored.digest) == (plain.selection, plain.digest)
    assert plain.selection.digest == "fa985c2cf02522ce"
    assert len({plain.digest, circuit().digest, circuit(CIRCUIT | {"at": "S1"}).digest}) == 3


def test_it_comes_back_from_its_file_and_from_its_record():
    selection = circuit().selection
    again = circuit(yaml.safe_load(circuit_yaml(selection, {})))
    assert (again.selection, again.digest, again.caveats) == (selection, circuit_of(selection).digest, ())
    shape = {"n_layers": 3, "n_heads": 4, "parallel": False}
    assert selection_from_record("edges", selection.to_record() | shape) == selection


def test_as_a_node_a_source_counts_where_its_edges_do():
    assert circuit(level="nodes").selection.members == {"M0": ("END", "S2"), "L1H2": ("END",), "M1": ()}


def test_a_role_covers_its_edges_and_those_that_leave_its_nodes():
    graph = circuit().selection.graph
    covered = graph.masked(graph.covered_by(["M0->L1H2", "M2", "input->M0"]))
    assert set(covered.members) == {*MEMBERS, "M2->logits"} - {"L1H2->logits"}


@pytest.mark.parametrize("match", ["layer", "uniform"])
def test_random_circuits_get_the_positions(match):
    selection = circuit().selection
    sets = selection.random_like(10, 0, match)
    assert [each.everywhere() for each in sets] == selection.everywhere().random_like(10, 0, match)
    assert all(Counter(each.members.values()) == Counter(MEMBERS.values()) for each in sets)
    if match == "layer":
        assert len(set(sets)) > 1
        for each in sets:
            (head,) = (name for name in each.graph.nodes_in(each).members if name != "M0")
            assert each.members == {name.replace("L1H2", head): at for name, at in MEMBERS.items()}


def test_an_added_path_has_positions_and_the_members_keep_theirs():
    selection = circuit(CIRCUIT | {"at": "S2"}).selection
    larger = selection.graph.inflated(selection, np.random.default_rng(0))
    assert larger.among(selection.indices) == selection and len(larger.at) == len(larger) > len(selection)
