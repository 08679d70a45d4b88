from collections import Counter

import pytest

from circuiteval import catalogue
from circuiteval.circuits.node_graph import NodeGraph
from tests.circuits.helpers import selection_in

GRAPH = NodeGraph("heads_and_mlps", 2, 2)
SOME = GRAPH.named({"M0": (), "L1H1": ("END",), "L0H1": ()})


def test_a_selection_knows_its_members_and_its_size():
    assert GRAPH.names == ["L0H0", "L0H1", "M0", "L1H0", "L1H1", "M1"]
    assert SOME.members == {"L0H1": (), "M0": (), "L1H1": ("END",)}
    assert (SOME.size, SOME.share) == ("2 heads and 1 MLP out of 4 heads and 2 MLPs", 0.5)
    assert list(SOME.complement().members) == ["L0H0", "L1H0", "M1"]
    assert SOME.among([4]).members == {"L1H1": ("END",)}
    assert SOME.without(4) == GRAPH.select([2, 1])
    assert GRAPH.heads_in(SOME).tolist() == [[False, True], [False, True]]
    with pytest.raises(ValueError, match="read-only"):
        SOME.mask[0] = True


def test_the_digest_tells_members_positions_and_universes_apart():
    head = {"L0H1": ()}
    others = [SOME.everywhere(), GRAPH.named(head), NodeGraph("heads", 2, 2).named(head)]
    assert len({each.digest for each in [SOME, *others]}) == len({SOME, *others}) == 4
    assert GRAPH.named(SOME.members).digest == SOME.digest


@pytest.mark.parametrize("name", ["ioi", "greater_than"])
@pytest.mark.parametrize("match", ["uniform", "layer"])
def test_random_sets_match_the_circuit(name, match):
    selection = selection_in(catalogue.circuit(name))
    sets, graph = selection.random_like(100, 0, match), selection.graph

    def shape(each):
        placed = zip((graph.nodes[i] for i in each.indices), each.members.values(), strict=True)
        return Counter((node.is_mlp, at, match == "layer" and node.layer) for node, at in placed)

    assert all(shape(each) == shape(selection) for each in sets)
    assert len(set(sets)) == 100
    assert sets[:20] == selection.random_like(20, 0, match)
    assert sets[0] != selection.random_like(1, 1, match)[0]
    if match == "uniform":
        assert len({i for each in sets for i in each.indices}) > 0.97 * len(graph)


@pytest.mark.parametrize(
    ("nodes", "match", "count"),
    [(["L3H1", "L3H2"], "layer", 65), (["L3H1"], "uniform", 100), (["M3", "M5"], "uniform", 65), ([], "uniform", 0)],
)
def test_rivals_differ_from_the_circuit_and_each_other_and_are_uniform_where_its_layers_have_too_few(
    nodes, match, count
):
    circuit = NodeGraph("heads_and_mlps", 12, 12).named(dict.fromkeys(nodes, ()))
    assert circuit.possible_match(0, "layer") == match
    rivals = circuit.others_like(100, 0, match)
    assert len({circuit, *rivals}) == len(rivals) + 1 == count + 1
    assert circuit.others_like(20, 0, match) == rivals[:20]
