import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from circuiteval import InputError, evaluate, load_circuit, load_result
from circuiteval.circuits import Node
from circuiteval.core.paths import ROOT
from circuiteval.protocols.explanation.explain import grouping, words
from circuiteval.protocols.explanation.explain.measuring import Part
from tests import tiny
from tests.command_line import rows_of
from tests.protocols import planted
from tests.protocols.explanation.plain import Plain, expected_row, final_norm, parts_of

EDGES = ["input->M0", "input->L0H1.v", "L0H1->L1H2.q", "M0->L1H2.q", "M0->L1H2.v", "L1H2->logits", "M0->logits"]


@cache
def world(family):
    model = tiny.hf_model(family)
    prompts = tiny.solved_prompts(model, n=6, lengths=(7, 9))
    return model, prompts, planted.saved(model)


def explained(circuit, family="gpt2", prompts=None, ablation="counterfactual", output=None, **settings):
    _, usual, folder = world(family)
    settings = {"baseline.sets": 0, "model.bos": True} | settings
    return evaluate(folder, circuit, rows_of(prompts or usual), "explain", ablation, settings=settings, output=output)


def plains(family):
    model, prompts, _ = world(family)
    return [Plain(model, prompt) for prompt in prompts]


@pytest.mark.slow
@pytest.mark.parametrize("circuit", [["L0H1", "M0", "L1H2", "L2H3", "M2"], ["L1H0", "M0N3", "M2N40"]], ids=str)
@pytest.mark.parametrize("family", [*tiny.FAMILIES, "gemma2"])
def test_each_column_equals_plain_hooks(family, circuit):
    table = explained(circuit, family).tables["explain.nodes"].set_index("node")
    assert set(table.index) == set(circuit)
    for name in circuit:
        expected = expected_row(plains(family), name)
        assert table.loc[name, list(expected)].to_dict() == pytest.approx(expected, abs=1e-4), name
        assert table.loc[name, "effect_low"] < expected["effect"] < table.loc[name, "effect_high"]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["opt", "gptj", "bloom"])
def test_a_model_without_edges_gets_its_attention_and_says_what_it_lacks(family):
    result = explained(["L1H2", "L2H0"], family)
    for row in result.tables["explain.nodes"].itertuples():
        attention = [each.attention(Node.named(row.node), row.position)[row.attends_to] for each in plains(family)]
        assert row.attention == pytest.approx(np.mean(attention), abs=1e-4)
    assert "explain.connections" not in result.tables
    assert any("connections between the groups weren't measured" in each.text for each in result.caveats)
    assert "weren't measured" in result.plot().captions["diagram"]


@pytest.mark.slow
def test_a_group_is_ablated_as_a_whole_and_set_against_random_nodes():
    roles = {"early": ["L0H0", "L0H1", "L1H1"], "late": ["L2H0"]}
    result = explained({"roles": roles, "nodes": ["L1H3"]}, **{"protocol.groups": "roles", "baseline.sets": 2})
    groups = result.tables["explain.groups"].set_index("group")
    assert set(groups.index) == {*roles, "no role"}
    nodes = [Node.named(name) for name in roles["early"]]
    together = np.mean([each.effect(nodes, groups.loc["early", "position"]) for each in plains("gpt2")])
    assert groups.loc["early", "effect"] == pytest.approx(together, abs=1e-4)
    others = [np.mean([each.effect([Node(2, head)], "END") for each in plains("gpt2")]) for head in (1, 2, 3)]
    means_of_two = [(sum(others) - left_out) / 2 for left_out in others]
    assert min(abs(groups.loc["late", "random_effect"] - each) for each in means_of_two) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_neuron_gets_its_most_active_prompts_and_the_tokens_that_it_promotes(family):
    model, prompts, _ = world(family)
    result = explained(["M1N5", "M2N7"], family)
    for row in result.tables["explain.nodes"].itertuples():
        neuron = Node.named(row.node)
        values = [max(each.values(neuron)[each.at[row.position], 0].tolist(), key=abs) for each in plains(family)]
        sign = np.sign(max(values, key=abs))
        best = sorted(range(len(prompts)), key=lambda i: -sign * values[i])[:3]
        listed = result.tables["explain.activations"].query("node == @row.node")
        assert listed["prompt"].tolist() == [prompts[i].text for i in best]
        assert listed["activation"].tolist() == pytest.approx([values[i] for i in best], abs=1e-4)

        down = parts_of(model, neuron.layer)[1].weight
        written = sign * (down[neuron.unit] if family == "gpt2" else down[:, neuron.unit])
        with torch.no_grad():
            logits = model.lm_head(final_norm(model)(written) - final_norm(model)(0 * written))
        top = tiny.tokenizer().text_of(int(logits.argmax()))
        assert row.promotes.startswith(f"“{top}”") or top == "\ufffd"


@pytest.mark.slow
def test_an_edge_circuit_names_each_nodes_strongest_inputs_by_port():
    result = explained(EDGES)
    nodes = result.tables["explain.nodes"].set_index("node")
    assert list(nodes.index) == ["L0H1", "M0", "L1H2"]
    _, prompts, folder = world("gpt2")
    settings = {"protocol.method": "eap_ig", "protocol.held_out": 0, "protocol.size": 1, "baseline.sets": 0}
    found = evaluate(folder, None, rows_of(prompts), "discover", "counterfactual", settings=settings)
    scores = found.tables["discover.scores"].set_index("edge")["score"]
    inputs = result.tables["explain.inputs"]
    edges = [f"{row.source}->{row.node}.{row.port}".removesuffix(".") for row in inputs.itertuples()]
    assert set(edges) == {edge for edge in EDGES if not edge.endswith("logits")}
    assert inputs["attribution"].tolist() == pytest.approx(scores[edges].tolist(), abs=1e-4)
    strongest = scores[["L0H1->L1H2.q", "M0->L1H2.q"]].abs().idxmax().partition("->")[0]
    assert nodes.loc["L1H2", ["input_q", "input_k", "input_v"]].tolist() == [strongest, "", "M0"]
    assert nodes.loc["M0", "input"] == "input"


@pytest.mark.slow
def test_with_few_knockouts_the_figures_stay_exact_and_the_methods_say_what_was_tried():
    circuit = ["L0H1", "L1H2", "L2H3"]
    result = explained(circuit, **{"protocol.knockouts": 2})
    table = result.tables["explain.nodes"]
    assert len(table) == 2
    for row in table.itertuples():
        exact = np.mean([each.effect([Node.named(row.node)], row.position) for each in plains("gpt2")])
        assert row.effect == pytest.approx(exact, abs=1e-4)
    told = " ".join(result.methods_sentences("explain"))
    assert "only 1 of the 4 positions" in told and "Of the 3 nodes, only the 2" in told
    assert result.circuit == load_circuit(circuit)


@pytest.mark.slow
def test_whole_answers_give_the_same_figures_on_both_engines():
    prompts = tiny.continued_prompts(n=6, lengths=(7,))
    rows = [row | {"answer": p.answer, "wrong": p.wrong} for row, p in zip(rows_of(prompts), prompts, strict=True)]
    fast, hooks = (
        evaluate(world("llama")[2], ["L1H1", "M2N3"], rows, "explain", settings={"engine": engine, "baseline.sets": 0})
        for engine in ("fast", "hooks")
    )
    pd.testing.assert_frame_equal(fast.tables["explain.nodes"], hooks.tables["explain.nodes"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "members",
    [
        {"roles": {"x": {"nodes": ["L0H1", "L2H0"], "at": ["X"]}, "end": {"nodes": ["L2H0", "L2H1"], "at": ["END"]}}},
        {"edges": EDGES[:4], "roles": {"last": {"edges": EDGES[4:], "at": ["END"]}}},
        {"nodes": ["L1H1"], "universe": "heads_and_mlps"},
    ],
)
def test_the_file_of_roles_is_the_same_circuit_with_the_same_origin(members, tmp_path):
    origin = {"task": "ioi", "setup": {"ablation": "zero", "bos": True, "seed": 3}, "ranked_on": ["0123456789"]}
    result = explained(members | origin, output=tmp_path)
    given = load_circuit(members | origin)
    for written in (load_circuit(tmp_path / "roles.yaml"), result.circuit, load_result(tmp_path).circuit):
        assert written == given
        assert (written.stated.setup, written.stated.ranked_on) == (given.stated.setup, given.stated.ranked_on)
    roles = result.circuit.stated.members_by_role
    for row in result.tables["explain.nodes"].itertuples():
        assert any(row.node in names for role, names in roles.items() if role.split()[0] == row.group)


@pytest.mark.parametrize(
    ("circuit", "settings", "message"),
    [
        ([], {}, "nothing to explain"),
        (["input->logits"], {}, "nothing to explain"),
        (["L0H1"], {"protocol.groups": "roles"}, "gives no node a role"),
        (["L0H1"], {"ablation": "optimal", "prompts": tiny.prompts()}, "a fit for each node"),
    ],
)
def test_what_cant_be_explained_is_refused(circuit, settings, message):
    with pytest.raises(InputError, match=message):
        explained(circuit, **settings)


def row(effect, direct, attention=0.8, spread=0.05):
    figures = {"position": "END", "attends_to": "IO", "attention": attention}
    for name, value in (("effect", effect), ("direct_effect", direct)):
        figures |= {name: value, f"{name}_low": value - spread, f"{name}_high": value + spread}
    return figures | {"action": words.action_of(figures, full_ld=4)}


@pytest.mark.parametrize(
    ("figures", "ending"),
    [
        (row(-0.4, 1.4), "attends to IO (0.80) and raises the answer directly."),  # others make up for it
        (row(-1.6, -2.0), "attends to IO (0.80) and lowers the answer directly."),
        (row(1.0, 0.3), "attends to IO (0.80) and raises the answer through later layers."),
        (row(1.0, np.nan), "attends to IO (0.80) and raises the answer."),
        (row(1.0, 1.0, spread=2), "attends to IO (0.80) and has little or no effect on the answer."),
        (row(0.03, 0.03, spread=0), "attends to IO (0.80) and has little or no effect on the answer."),
        (
            row(-1, 0, 0.04),
            "gives no position much attention (at most 0.04) and lowers the answer through later layers.",
        ),
    ],
)
def test_a_sentence_says_what_the_figures_show(figures, ending):
    assert words.sentence(figures) == f"At END, {ending}"


def test_a_direct_effect_is_never_said_to_be_at_another_position_than_the_end():
    said = words.sentence(row(1, 1) | {"position": "S2"})
    assert said == "At S2, attends to IO (0.80) and moves LD most, but at END it raises the answer directly."


def test_nodes_are_grouped_only_where_kind_position_attention_and_action_agree():
    mover = row(1, 1)
    rows = [mover, row(2, 3), row(-1, -1), mover | {"attends_to": "S2"}, mover, mover]
    parts = [Part((Node(9, head),), "END") for head in range(4)]
    parts += [Part((Node(9, 4),), "S2"), Part((Node.mlp(9),), "END")]
    assert [len(group.nodes) for group in grouping.acting_alike(parts, pd.DataFrame(rows))] == [2, 1, 1, 1, 1]


@pytest.mark.slow
def test_discover_reports_groups_and_prompts_that_allow_none_cost_no_circuit():
    model, _, folder = world("gpt2")
    prompts = tiny.solved_prompts(model, n=20, lengths=(7,))
    settings = {"protocol.method": "eap", "protocol.level": "nodes", "protocol.size": 3, "baseline.sets": 0}
    found = evaluate(folder, None, rows_of(prompts), "discover", settings=settings)
    assert set(found.tables["discover.nodes"]["node"]) == set(found.circuit)
    assert "diagram" in found.plot()
    assert found.circuit.stated.ranked_on == set(found.tables["discover.ranked_on"]["fingerprint"])

    odd = [replace(each, positions={"OTHER": each.positions["X"]}) for each in prompts]
    ungrouped = evaluate(folder, None, rows_of(odd), "discover", settings=settings)
    assert ungrouped.circuit == found.circuit
    assert any("weren't grouped" in each.text for each in ungrouped.caveats)


PUBLISHED = {  # position, effect, attends_to, attention and direct_effect, from plain hooks
    "L9H9": ("END", 0.38, "IO", 0.82, 2.98),
    "L10H7": ("END", -1.64, "IO", 0.82, -2.07),
    "L8H6": ("END", 1.93, "S2", 0.75, -0.04),
    "L5H5": ("S2", 1.23, "S1+1", 0.82, 0.00),
    "L4H11": ("S1+1", 0.24, "S1", 1.00, 0.00),
    "L3H0": ("S2", 0.43, "S1", 0.75, 0.00),
}


@pytest.mark.real
def test_the_ioi_heads_have_their_known_figures_and_fall_into_their_known_roles():
    rows = map(json.loads, (ROOT / "tests/golden/ioi.jsonl").read_text().splitlines())
    rows = [each for each in rows if each["template"] in ("t0-abba", "t0-baba", "t1-baba", "t2-baba")]
    roles = [["L9H9", "L9H6", "L10H0"], ["L10H7", "L11H10"], ["L7H9", "L8H6", "L8H10"], ["L5H5", "L6H9"]]
    heads = sorted({*PUBLISHED, *(head for role in roles for head in role)})
    result = evaluate("gpt2", heads, rows, "explain", settings={"baseline.sets": 0})
    nodes = result.tables["explain.nodes"].set_index("node")
    for head, figures in PUBLISHED.items():
        columns = ["position", "effect", "attends_to", "attention", "direct_effect"]
        assert tuple(nodes.loc[head, columns]) == pytest.approx(figures, abs=0.02)
    groups = [set(members) for members in nodes.groupby("group").groups.values()]
    assert all(set(role) in groups for role in roles)

    group = nodes["group"]
    wiring = {
        (each.source, each.destination, each.port) for each in result.tables["explain.connections"][:4].itertuples()
    }
    path = [("L4H11", "L5H5", "k"), ("L5H5", "L8H6", "v"), ("L8H6", "L9H9", "q")]
    assert {(group[source], group[reader], port) for source, reader, port in path} <= wiring
