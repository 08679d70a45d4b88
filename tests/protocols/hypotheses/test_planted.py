"""Each test rejects, and doesn't, on circuits whose truth is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from circuiteval.circuits import EdgeGraph, Node
from circuiteval.engine.intervention import RunKind
from circuiteval.prompts import PromptSet
from circuiteval.protocols.framework.inputs import BaselineSettings
from tests import tiny
from tests.protocols.planted import PLANTED, result
from tests.protocols.world import INSIDE, OUTSIDE, UNIVERSE, context, nodes_of, noise, prompts, run, shared

GATES = ("equivalence_p", "independence_p", "superfluous", "sufficiency_p", "necessity_p")
IDLE = Node(3, 3)


def judged(world, **settings):
    world = replace(world, baseline=BaselineSettings(sets=3, prompts=40, match="uniform"))
    return run("hypotheses", world, **{"permutations": 199, "halves": 2} | settings)


def failing(findings):
    return {name for name in GATES if findings.get(f"HYP.{name}").verdict != "pass"}


def strength(item):
    return 4 + noise(item).normal()


def test_the_whole_mechanism_passes_all_five_and_a_pass_is_called_not_refuted():
    findings = judged(context(shared(strength, 0)))
    assert failing(findings) == set()
    assert findings.get("HYP.incompleteness").value == pytest.approx(0)
    assert findings.get("HYP.sufficiency_p").value == pytest.approx(0.9**100)
    assert any("means only that the claim isn't refuted" in caveat for caveat in findings.caveats)


def test_a_part_left_out_refutes_equivalence_and_if_it_follows_the_task_independence():
    assert failing(judged(context(shared(strength, 0.5)))) == {"equivalence_p"}
    following = judged(context(shared(strength, lambda item: strength(item) / 5)))
    assert failing(following) == {"equivalence_p", "independence_p"}


def test_noise_on_both_sides_doesnt_refute_equivalence():
    assert judged(context(shared(strength, lambda item: noise(item, 1).normal()))).get("HYP.equivalence_p").value > 0.05


def test_an_idle_member_is_superfluous():
    findings = judged(context(shared(strength, 0), nodes=[*INSIDE, IDLE]))
    assert failing(findings) == {"superfluous"}
    assert findings.tables["members"].query("refuted")["node"].tolist() == [str(IDLE)]
    assert judged(context(shared(strength, 0)), members=2).get("HYP.superfluous").n == 2


def test_an_arbitrary_set_is_neither_sufficient_nor_necessary():
    def gives(item):
        return dict(zip(UNIVERSE.nodes, np.random.default_rng(0).random(144) * strength(item), strict=True))

    assert {"sufficiency_p", "necessity_p"} <= failing(judged(context(gives)))


def test_too_few_sets_or_references_leave_a_test_undefined():
    few = judged(context(shared(strength, 0)), sets=28, references=1)
    assert [few.get(f"HYP.{name}").verdict for name in GATES[2:]] == ["undefined"] * 3
    assert judged(context(shared(strength, 0)), sets=29).get("HYP.sufficiency_p").verdict == "pass"


def test_copies_of_a_prompt_count_once():
    copied = PromptSet(item for item in prompts(5).items for _ in range(8))
    gate = judged(context(shared(strength, 0.5), given=copied)).get("HYP.equivalence_p")
    assert (gate.n, gate.verdict) == (5, "pass")


def test_incompleteness_names_the_node_whose_backup_the_circuit_lacks():
    def with_a_backup(read, intervention, items):
        def live(node):
            return (node in nodes_of(intervention)) != (intervention.kind is RunKind.KNOCKOUT)

        return {"ld": read["ld"] + (live(OUTSIDE) and not live(INSIDE[0]))}

    metric = judged(context(shared(4, 0), with_a_backup), halves=0).get("HYP.incompleteness")
    assert metric.value == pytest.approx(1 / 4)
    assert f"step 1 of the greedy search: {INSIDE[0]}." in metric.note


def on_a_tiny_model(circuit):
    own = {"sets": 29, "references": 20, "members": 8, "halves": 1, "greedy_steps": 1, "greedy_candidates": 2}
    settings = {f"protocol.{key}": value for key, value in own.items()} | {"baseline.sets": 0}
    return result("gpt2", circuit, "hypotheses", None, planted=True, **settings)


@pytest.mark.slow
def test_on_a_tiny_model_the_only_heads_that_write_pass_and_one_more_is_refuted():
    # Among twelve heads, many random sets share one with the circuit, so necessity is left to the larger worlds.
    assert [gate.verdict for gate in on_a_tiny_model(PLANTED).gates[:4]] == ["pass"] * 4
    assert on_a_tiny_model([*PLANTED, (1, 0)]).tables["hypotheses.members"].query("refuted")["node"].tolist() == [
        "L1H0"
    ]


def test_a_planted_path_of_edges_passes_all_five():
    graph = EdgeGraph("edges", 12, 12)
    path = graph.named(dict.fromkeys(["input->L3H3.v", "L3H3->L7H2.k", "L7H2->logits"], ()))
    world = replace(context(), selection=path)
    full = np.array([strength(item) for item in world.prompts.items])

    def ld(intervention):
        mask = (intervention.selection or graph.select([])).mask
        return full * (mask != (intervention.kind is RunKind.KNOCKOUT))[path.mask].prod()

    def run_each(interventions, readout=None, on=None):
        return [{"ld": ld(each) if on is None else ld(each)[on]} for each in interventions]

    engine = SimpleNamespace(runner=lambda *_: SimpleNamespace(run=run_each))
    assert failing(judged(replace(world, load_engine=lambda: engine))) == set()


@pytest.mark.slow
def test_on_a_tiny_models_edges():
    graph = EdgeGraph("edges", tiny.LAYERS, tiny.HEADS)
    working = {"input", "logits", "M0", "M1", "M2", *(f"L{layer}H{head}" for layer, head in PLANTED)}
    edges = [name for name in graph.names if {end.partition(".")[0] for end in name.split("->")} <= working]
    whole = on_a_tiny_model(edges)
    idle = on_a_tiny_model(["input->L1H0.v", "L1H0->logits"])
    assert [whole.metric(f"HYP.{name}").verdict for name in GATES[:4]] == ["pass"] * 4
    assert whole.metric("HYP.incompleteness").value is not None
    assert [idle.metric(f"HYP.{name}").verdict for name in GATES] == ["fail"] * 5
    assert idle.metric("HYP.superfluous").value == 2


def test_an_inflated_circuit_has_a_whole_new_path_or_a_node_at_its_neighbours_positions():
    graph = EdgeGraph("edges", 3, 4)
    rng = np.random.default_rng(0)
    circuit = graph.named({"input->logits": ()})
    larger = [graph.inflated(circuit, rng) for _ in range(20)]
    assert all(each == each.pruned() and len(each) > 2 for each in larger)
    assert graph.inflated(graph.masked(np.ones(len(graph), dtype=bool)), rng) is None
    placed = UNIVERSE.named({"L0H0": ["S2"], "L11H0": ["END"]})
    for members in (UNIVERSE.inflated(placed, rng).members for _ in range(20)):
        assert len(members) == 3
        assert all(at == (("S2",) if int(name[1:].partition("H")[0]) < 6 else ("END",)) for name, at in members.items())
