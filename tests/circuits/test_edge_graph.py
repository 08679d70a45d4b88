from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuiteval import catalogue
from circuiteval.circuits import EdgeGraph, Ranking
from circuiteval.circuits.placing import best_edges
from tests.circuits.helpers import placed

GPT2 = EdgeGraph("edges", 12, 12)
graphs = st.builds(EdgeGraph, st.just("edges"), st.integers(1, 4), st.integers(1, 3), st.booleans())


def ends(name):
    source, destination = name.split("->")
    return source, destination.partition(".")[0]


def pruned_by_the_definition(names):
    while True:
        sources, targets = ({ends(name)[side] for name in names} for side in (0, 1))
        whole = (sources & targets) | {"input", "logits"}
        if (left := {name for name in names if whole.issuperset(ends(name))}) == names:
            return names
        names = left


@pytest.mark.parametrize(
    ("shape", "size"), [((12, 12, False), 32_491), ((26, 8, False), 74_218), ((32, 32, False), 1_592_881)]
)
def test_the_sizes_are_those_that_mib_gives(shape, size):
    assert len(EdgeGraph("edges", *shape)) == size


def test_a_parallel_block_lacks_the_edges_from_its_heads_to_its_mlp():
    sequential, parallel = (set(EdgeGraph("edges", 2, 2, each).names) for each in (False, True))
    assert sequential - parallel == {"L0H0->M0", "L0H1->M0", "L1H0->M1", "L1H1->M1"} and parallel < sequential
    assert {"input->L0H1.k", "M0->L1H0.v", "M1->logits"} < parallel and "L0H0->L0H1.q" not in sequential


@settings(max_examples=60)
@given(graph=graphs, share=st.floats(0, 0.4), seed=st.integers(0, 99))
def test_pruning_drops_what_the_definition_drops(graph, share, seed):
    some = graph.masked(np.random.default_rng(seed).random(len(graph)) < share)
    assert set(some.pruned().members) == pruned_by_the_definition(set(some.members))
    assert graph.named(some.members) == some


@settings(max_examples=60)
@given(graph=graphs, share=st.floats(0, 1), seed=st.integers(0, 99), match=st.sampled_from(["uniform", "layer"]))
def test_random_circuits_are_connected_and_as_large(graph, share, seed, match):
    mask = np.random.default_rng(seed).random(len(graph)) < share
    mask[graph.first_edge[-1]] = True
    circuit = graph.masked(mask).pruned()
    drawn = circuit.random_like(3, seed, match)
    assert all(len(each) == len(circuit) and each.pruned() == each for each in drawn)
    assert circuit.random_like(2, seed, match) == drawn[:2]


def test_layer_matched_circuits_keep_the_wiring_and_move_the_heads():
    def wiring(selection):
        return Counter(
            (*(end.partition("H")[0] for end in ends(name)), name.partition(".")[2]) for name in selection.members
        )

    ioi = placed(catalogue.circuit("ioi_edges")).selection
    drawn = ioi.random_like(5, 0, "layer")
    assert len({ioi, *drawn, *ioi.random_like(5, 0, "uniform")}) == 11
    for each in drawn:
        assert wiring(each) == wiring(ioi)
        assert (GPT2.heads_in(each).sum(axis=1) == GPT2.heads_in(ioi).sum(axis=1)).all()


def test_greedy_takes_only_edges_into_what_it_has_reached():
    scored = {"input->M0": 9, "M1->logits": -3, "M0->M1": 1, "L0H0->logits": 2, "input->L0H0.v": 8, "input->M1": 0.5}
    scores = np.array([scored.get(name, np.nan) for name in GPT2.names])

    def best(count, choice):
        return GPT2.names_of(best_edges(GPT2, Ranking(scores), count, choice))

    assert best(3, "top") == ["input->M0", "input->L0H0.v", "M1->logits"]
    assert best(6, "greedy") == ["M1->logits", "L0H0->logits", "input->L0H0.v", "M0->M1", "input->M0", "input->M1"]
