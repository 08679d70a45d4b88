"""A kind of site that is declared in one place gets its names, universe, random sets and record from that."""

from collections import Counter
from dataclasses import replace

import pytest

from circuiteval.circuits import EMBEDDING, HEADS, MLPS, circuit_from_data, graph_of, selection_from_record
from circuiteval.circuits.sites import UNIVERSES, SiteKind, Universe
from circuiteval.core import InputError
from tests.circuits.helpers import GPT2, placed

GATES = SiteKind("gate", "mlp.gate.hook_out", "M{layer}G{unit}", lambda shape: shape.d_mlp)
MODEL = replace(GPT2, n_layers=2, n_heads=2, d_mlp=5)


@pytest.fixture
def gates(monkeypatch):
    monkeypatch.setitem(UNIVERSES, "gates", Universe((GATES,), "attention still runs"))
    monkeypatch.setitem(UNIVERSES, "heads_and_gates", Universe((HEADS, GATES), "the embeddings still run"))


def selection_of(data, **choice):
    return placed(circuit_from_data(data, "c"), MODEL, **choice).selection


def test_the_units_of_a_graphs_sites_are_its_nodes_or_its_sources():
    nodes = graph_of("heads_and_mlps", MODEL)
    assert [(site.hook, site.units) for site in nodes.sites[2:]] == [
        ("blocks.1.attn.hook_z", 2),
        ("blocks.1.hook_mlp_out", 1),
    ]
    assert nodes.sites[1] == MLPS.at(0, MODEL) and sum(site.units for site in nodes.sites) == len(nodes)
    assert graph_of("edges", MODEL).sites == (EMBEDDING, *nodes.sites)


def test_an_unknown_universe_is_refused():
    with pytest.raises(InputError, match="Unknown universe 'head'"):
        graph_of("head", MODEL)
    with pytest.raises(InputError, match="'M1F3' isn't a head, an MLP or a neuron"):
        selection_of(["M1F3"])


@pytest.mark.usefixtures("gates")
def test_a_new_kind_is_named_counted_and_laid_out():
    selection = selection_of("m1g3, M0G4")
    assert (selection.graph.universe, selection.size, selection.indices) == ("gates", "2 of 10 gates", [4, 8])
    assert selection.graph.layout([8]) == {"node": ["M1G3"], "layer": [1], "gate": [3]}
    assert not selection.graph.heads_in(selection).any() and selection.graph.kinds == (GATES,)

    mixed = selection_of(["M1G1", "L1H1"])
    assert mixed.size == "1 head and 1 gate out of 4 heads and 10 gates"
    assert mixed.graph.heads_in(mixed).tolist() == [[False, False], [False, True]]
    assert len({placed(circuit_from_data([name], "c"), MODEL).digest for name in ("M1G1", "L1H1")}) == 2


@pytest.mark.usefixtures("gates")
def test_a_new_kind_has_random_sets_and_a_record():
    selection = selection_of({"roles": {"a": {"nodes": ["M1G3", "M1G0"], "at": "END"}, "b": ["L0H1"]}})

    def strata(each):
        return Counter((node.kind, node.layer) for node in each.graph.nodes_of(each))

    assert all(strata(each) == strata(selection) for each in selection.others_like(5, 0, "layer"))
    record = selection.to_record() | {"n_layers": 2, "n_heads": 2, "d_mlp": 5}
    assert selection_from_record("heads_and_gates", record) == selection


@pytest.mark.usefixtures("gates")
@pytest.mark.parametrize(
    ("data", "choice", "message"),
    [
        (["M1G5"], {}, "layers 0 to 1 and gates 0 to 4"),
        (["M1G3"], {"universe": "heads"}, "no gate is ever ablated.*circuit.universe=gates"),
        (["M1G3", "M0"], {}, "No universe holds MLPs and gates together"),
        (["M1G3->logits"], {}, "can't begin an edge"),
    ],
)
def test_a_unit_that_doesnt_fit_is_refused(data, choice, message):
    with pytest.raises(InputError, match=message):
        selection_of(data, **choice)
