"""The claims, from the protocols' own runs: on a planted model, and in worlds that can be worked out on paper."""

import random
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from circuiteval import InputError, evaluate
from circuiteval.circuits import EdgeGraph, Node, NodeGraph
from circuiteval.engine.intervention import RunKind
from circuiteval.models.model import adopt_model
from circuiteval.protocols.framework.registry import claim_rules
from circuiteval.protocols.generalisation.d08_description_length import weight_share
from circuiteval.results import verdict_of
from circuiteval.results.claims import find_claims
from tests import tiny
from tests.protocols.planted import PLANTED, built, result, saved
from tests.protocols.world import INSIDE, UNIVERSE, context, noise, run, shared
from tests.results.made_up import figure

SIDE_BY_SIDE = [(2, 1), (2, 5), (2, 9)]


def outcomes(metrics):
    return {claim.name: claim.outcome for claim in find_claims(metrics, claim_rules()) if claim.outcome != "not_tested"}


@torch.no_grad()
def planted_model():
    """Return a model that names the word that a prompt repeats. Three heads each copy a third; the rest is noise."""
    model = tiny.hf_model("gpt2", hidden_size=48, num_attention_heads=12)
    words = tiny.tokenizer()
    for name, weight in model.named_parameters():
        weight.copy_(
            torch.ones_like(weight) if "ln_" in name and "weight" in name else 0.002 * torch.randn_like(weight)
        )
    model.transformer.wte.weight[:, :12] = torch.randn(model.config.vocab_size, 12)
    model.transformer.wte.weight[words.pieces(" ba")[0]] = torch.tensor([0.0] * 12 + [1.0, -1.0] * 18)
    for third, (layer, head) in enumerate(SIDE_BY_SIDE):
        attention = model.transformer.h[layer].attn
        own = 4 * head
        copied = slice(4 * third, 4 * third + 4)
        attention.c_attn.weight[copied, 2 * 48 + own : 2 * 48 + own + 4] = torch.eye(4)
        attention.c_proj.weight[own : own + 4, copied] = 0.2 * torch.eye(4)
    rng = random.Random(0)
    return saved(model), [
        {"prompt": f"ba {a} {a} ba", "answer": f" {a}", "wrong": f" {b}", "counterfactual": f"ba {c} {c} ba"}
        for a, b, c in (rng.sample(tiny.WORDS[1:], 3) for _ in range(40))
    ]


def supported(model, rows, circuit):
    done = evaluate(model, circuit, rows, "faith", settings={"device": "cpu"})
    return {claim.name for claim in done.claims if claim.outcome == "supported"}


@pytest.mark.slow
def test_a_planted_circuit_is_sufficient_and_necessary_and_random_ones_of_its_size_are_neither():
    planted = planted_model()
    rng = random.Random(0)
    assert supported(*planted, SIDE_BY_SIDE) == {"sufficient", "necessary"}
    others = [supported(*planted, rng.sample([(2, head) for head in range(12)], 3)) for _ in range(20)]
    assert all(sum(name in each for each in others) <= 1 for name in ("sufficient", "necessary"))


@pytest.mark.slow
def test_a_circuit_that_owes_its_damage_to_one_member_ties_with_the_random_sets_that_draw_it():
    sufficient, necessary, *_ = result("llama", PLANTED, "faith", planted=True, **{"baseline.sets": 20}).claims
    assert (sufficient.outcome, necessary.outcome, necessary.test.verdict) == ("supported", "inconclusive", "pass")


@pytest.mark.slow
def test_where_half_of_all_circuits_pass_only_one_in_twenty_beats_its_rivals():
    """Every pair of a layer's heads is judged against all the others, so p is the only guard."""
    strengths = np.random.default_rng(0).uniform(0, 1, 12)
    graph = NodeGraph("heads", 1, 12)
    pairs = [graph.select(pair) for pair in combinations(range(12), 2)]
    damage = {pair: 0.8 + strengths[pair.mask].sum() - 2 * np.median(strengths) for pair in pairs}
    found = [
        outcomes(
            [figure("FAITH.damage", damage[pair], random=[damage[each] for each in pair.others_like(100, 0, "layer")])]
        )
        for pair in pairs
    ]
    assert 0 < sum(each["necessary"] == "supported" for each in found) <= len(pairs) / 20


@pytest.mark.parametrize(("inside", "outcome"), [(0.86, "supported"), (0.59, "not_supported"), (1.54, "not_supported")])
def test_c20_decides_sufficiency_by_what_the_circuit_computes_itself(inside, outcome):
    def handed_its_outputs(read, intervention, items):
        return (
            {"ld": np.ones(len(items))}
            if intervention.kind is RunKind.RESTORED and intervention.selection == circuit
            else {}
        )

    world = context(shared(inside, 1 - inside), handed_its_outputs)
    circuit = world.selection
    metrics = run("c20", world).metrics
    assert (verdict_of(metrics), outcomes(metrics)) == ("pass", {"sufficient": outcome})
    assert outcomes(run("faith", world).metrics)["sufficient"] == outcome


def test_faithfulness_and_damage_are_read_between_the_empty_run_and_the_full_one():
    findings = run("faith", context(shared(1, 3), lambda read, intervention, items: {"ld": read["ld"] + 16}))
    values = [findings.get(f"FAITH.{name}").value for name in ("normalized", "damage", "faithfulness", "completeness")]
    assert values == pytest.approx([1 / 4, 1 / 4, 17 / 20, 1 / 20])
    assert [metric.id for metric in findings.metrics if metric.is_gate] == ["FAITH.normalized", "FAITH.damage"]
    for table in ("prompts", "templates"):
        assert findings.tables[table]["faithfulness"].to_numpy() == pytest.approx(1 / 4)


@pytest.mark.parametrize(("protocol", "gate"), [("hypotheses", "HYP.sufficiency_p"), ("d05", "D05.per_token_nll")])
def test_a_small_part_of_the_mechanism_passes_a_check_and_gets_no_claim(protocol, gate):
    def nonlinear(read, intervention, items):
        return {"token_nll": 100 * read["token_nll"]}

    settings = {"permutations": 19, "halves": 0, "greedy_steps": 0} if protocol == "hypotheses" else {}
    findings = run(protocol, context(shared(0.5, 1), nonlinear, nodes=INSIDE), **settings)
    assert (findings.get(gate).verdict, outcomes(findings.metrics)) == ("pass", {})


def test_without_random_sets_nothing_is_supported_but_a_fail_still_stands():
    metrics = run("faith", context(shared(1.54, -0.54), sets=0)).metrics
    assert outcomes(metrics) == {"sufficient": "not_supported", "necessary": "inconclusive"}


def test_a_circuit_that_holds_what_every_task_needs_isnt_called_necessary():
    """Its random sets hold input->M0 too, however they are drawn."""
    edges = ["input->M0", "M0->L1H2.v", "L1H2->L2H0.v", "L2H0->logits", "M0->L2H1.q", "L2H1->logits"]
    graph = EdgeGraph("edges", tiny.LAYERS, tiny.HEADS)
    circuit = graph.named(dict.fromkeys(edges, ()))
    for match in ("layer", "uniform"):
        rivals = circuit.others_like(20, 0, match)
        assert len(rivals) == 20
        assert all("input->M0" in each.members and each.pruned() == each and len(each) == 6 for each in rivals)

    layer = [node for node in UNIVERSE.nodes if node.layer == 0]
    world = context(lambda item: {Node(0, 0): 1}, nodes=[*layer, *INSIDE], match="layer")
    findings = run("faith", world)
    assert (findings.get("FAITH.damage").verdict, verdict_of(findings.metrics)) == ("pass", "inconclusive")
    assert outcomes(findings.metrics)["necessary"] == "inconclusive"


@pytest.mark.parametrize("ablation", ["mean", "counterfactual"])
def test_counterfactuals_that_equal_their_prompts_are_refused(ablation):
    rows = [row | {"counterfactual": row["prompt"]} for row in built("gpt2", False)[1]]
    with pytest.raises(InputError, match="counterfactual equals the prompt"):
        result("gpt2", PLANTED, ["faith"], ablation, rows=rows)


@pytest.mark.slow
def test_one_answer_and_no_counterfactuals_leave_every_claim_inconclusive():
    solved = tiny.solved_prompts(tiny.hf_model("gpt2"), n=200, lengths=(6,))
    answer = max({each.answer for each in solved}, key=lambda one: sum(each.answer == one for each in solved))
    rows = [{"prompt": e.text, "answer": e.answer[0], "wrong": e.wrong[0]} for e in solved if e.answer == answer]
    done = result("gpt2", PLANTED, ["faith", "d04", "d05", "d08"], "mean", rows=rows)
    assert outcomes(done.metrics) == dict.fromkeys(["sufficient", "necessary", "parsimonious"], "inconclusive")
    assert [done.verdicts[name] for name in ("faith", "d04", "d05")] == ["undefined"] * 3
    assert done.claims[0].next_step.overrides == {"ablation": "zero"}


def test_an_ablation_that_helps_gives_no_scale():
    findings = run("faith", context(shared(-1, 0), lambda read, intervention, items: {"ld": read["ld"] + 5}))
    assert outcomes(findings.metrics) == dict.fromkeys(["sufficient", "necessary"], "inconclusive")


@pytest.mark.parametrize(("faithfulness", "credited"), [(0.9, 0.9), (1.1, 0.9), (2.5, -0.5)])
def test_parsimony_takes_an_overshoot_off_again(faithfulness, credited):
    findings = run("d08", context(shared(faithfulness, 1 - faithfulness)))
    assert findings.get("D08.parsimony").value == pytest.approx(credited * 144 / 4)
    assert findings.get("D08.efficiency").value == pytest.approx(faithfulness * 144 / 4)


@pytest.mark.parametrize("family", ["gpt2", "llama", "opt", "qwen3"])
@pytest.mark.slow
def test_a_share_of_heads_and_mlps_is_of_their_weights(family):
    model = tiny.hf_model(family)
    sizes = {name: each.numel() for name, each in model.named_parameters() if each.ndim == 2 and ".0." in name}
    of_attention = sum(size for name, size in sizes.items() if "attn" in name)
    graph = NodeGraph("heads_and_mlps", tiny.LAYERS, tiny.HEADS)
    engine = SimpleNamespace(model=adopt_model(model, tiny.hf_tokenizer(), True))
    world = replace(context(), selection=graph.named({"L0H1": (), "M2": ()}), load_engine=lambda: engine)
    expected = (of_attention / tiny.HEADS + sum(sizes.values()) - of_attention) / (tiny.LAYERS * sum(sizes.values()))
    assert weight_share(world) == pytest.approx(expected)
    assert weight_share(context()) is None


def test_general_takes_the_padding_that_is_further_from_1():
    def overshoots_when_padded(read, intervention, items):
        is_alone = intervention.kind is RunKind.CIRCUIT and intervention.selection and intervention.selection == circuit
        padded = np.array([item.prompt.text.startswith("Well") for item in items])
        return {"ld": read["ld"] * np.where(padded, 1.6, 1)} if is_alone else {}

    world = context(shared(lambda item: 4 + noise(item).normal(0, 0.1), 0), overshoots_when_padded)
    circuit = world.selection
    findings = run("d07", world, lead_ins=["Well,"])
    assert findings.get("D07.normalized_padded").value == pytest.approx(1.6)
    assert outcomes(findings.metrics) == {"general": "not_supported"}
