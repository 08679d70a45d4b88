"""Edges at positions, in both executors."""

import numpy as np
import pytest

from circuiteval.engine.intervention import Intervention, RunKind
from tests.engine.edge_helpers import FAMILIES, both, engine, graph_of
from tests.engine.executors.agreeing import PLACES, assert_fast_equals_plain, cases
from tests.engine.helpers import DEVICES, WITH_MLPS, continued_set, prompt_set, runner_of


def scattered(graph, share, rng):
    members = np.flatnonzero(rng.random(len(graph)) < share).tolist()
    return graph.select(members, {i: PLACES[rng.integers(len(PLACES))] for i in members})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_fast_equals_plain(family, device):
    built = engine(family, device)
    for rng, prompts, method, readout in cases(family):
        selections = [scattered(graph_of(built), share, rng) for share in (0.3, 0.95)]
        assert_fast_equals_plain(built, prompts, method, selections, readout)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_edge_at_every_position_equals_the_edge(family):
    built = engine(family)
    members = range(0, len(graph_of(built)), 2)
    everywhere = graph_of(built).select(members)
    at_each = graph_of(built).select(members, dict.fromkeys(members, ("END", "OTHER(X/END)", "X")))
    for runner in both(built, continued_set(n=5), "counterfactual"):
        for kind in RunKind:
            want, got = runner.run([Intervention(kind, everywhere), Intervention(kind, at_each)])
            np.testing.assert_allclose(got["ld"], want["ld"], atol=1e-4)


def test_ablating_every_edge_out_of_a_node_at_a_position_is_ablating_the_node_there():
    built, prompts = engine("gemma2"), continued_set(n=6)
    graph, nodes = graph_of(built), {"L0H1": ("X",), "M0": ("X-1", "END"), "L1H3": ("OTHER(X)",)}
    out = {name: nodes[source] for name in graph.names if (source := name.partition("->")[0]) in nodes}
    by_nodes = runner_of(built, prompts, "mean", WITH_MLPS, 0, built.hooks)
    (want,) = by_nodes.run([Intervention(RunKind.KNOCKOUT, WITH_MLPS.named(nodes))])
    for runner in both(built, prompts, "mean"):
        (got,) = runner.run([Intervention(RunKind.KNOCKOUT, graph.named(out))])
        np.testing.assert_allclose(got["ld"], want["ld"], atol=1e-4)


def test_a_node_that_is_needed_at_two_extents_reads_its_edges_at_both():
    # M1 is needed at END for the logits and at X for a value, and only its edge at END comes from M0.
    at_x = dict.fromkeys(["input->M1", "M1->L2H0.v"], ("X",))
    at_end = dict.fromkeys(["input->M0", "M0->M1", "M1->logits", "L2H0->logits"], ("END",))
    circuit = Intervention(RunKind.CIRCUIT, graph_of(engine("gpt2")).named(at_x | at_end))
    fast, plain = (each.run([circuit])[0]["ld"] for each in both(engine("gpt2"), prompt_set(lengths=(6,)), "mean"))
    np.testing.assert_allclose(fast, plain, atol=1e-4)


def test_a_destination_that_loses_all_its_edges_at_one_position_reads_no_rounding_noise_there():
    graph = graph_of(engine("qwen2"))
    into = graph.named({name: ("END",) for name in graph.names if name.endswith("logits")})
    for runner in both(engine("qwen2"), prompt_set(), "zero"):
        assert not runner.run([Intervention(RunKind.KNOCKOUT, into)])[0]["ld"].any()
