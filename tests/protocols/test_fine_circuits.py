"""The protocols on circuits of neurons, and of edges at positions, in a tiny model."""

from functools import cache

import numpy as np
import pytest
import torch

from circuiteval import InputError, compare, evaluate
from circuiteval.circuits import NEURONS, graph_of
from circuiteval.engine.activity import activity_of, tenths_of
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols.framework.context import RunContext
from circuiteval.reporting.prose.methods import methods_of
from circuiteval.reporting.tracking.without_text import without_text
from tests import tiny
from tests.command_line import rows_of
from tests.engine.helpers import engine, engine_for, runner_of, tokenizer

UNITS = {0: range(0, 128, 9), 2: range(10)}
OF_NEURONS = [f"M{layer}N{unit}" for layer, units in UNITS.items() for unit in units]
MIXED = {"roles": {"a": {"nodes": "L1H1 L2H0 M1", "at": ["END", "OTHER(X/END)"]}, "b": {"nodes": "M0N3", "at": "X"}}}
OF_EDGES = {
    "roles": {
        "a": {"edges": ["input->M0", "M0->L1H1.v"], "at": ["X", "OTHER(X/END)"]},
        "b": {"edges": ["M0->L1H1.q", "L1H1->logits", "L1H1->M2", "M2->logits"], "at": "END"},
    }
}
FEW_TESTS = {"sets": 2, "members": 2, "references": 3, "halves": 0, "greedy_steps": 0}


@cache
def prompts():
    return tiny.solved_prompts(n=12)


def run(circuit, protocols="faith", ablation="mean", **settings):
    given = tiny.hf_model("gpt2"), circuit, rows_of(prompts()), protocols, ablation
    return evaluate(*given, tokenizer=tiny.hf_tokenizer(), settings={"baseline.sets": 2} | settings)


@torch.no_grad()
def by_hand(texts, edit=lambda layer, neurons: neurons):
    """Return the last logits and the neurons, [layer, prompt, position, neuron], from hooks on the model itself."""
    model = tiny.hf_model("gpt2")
    seen = []
    for layer, block in enumerate(model.transformer.h):
        block.mlp.c_proj.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        block.mlp.c_proj.register_forward_pre_hook(lambda _, inputs, layer=layer: edit(layer, inputs[0]))
    logits = model(torch.tensor([tokenizer().encode(text) for text in texts])).logits[:, -1]
    return logits, torch.stack(seen)


@cache
def means():
    return by_hand([prompt.counterfactual for prompt in prompts()])[1].mean(1, keepdim=True)


@pytest.mark.slow
def test_faith_equals_hand_written_hooks():
    def lds(is_live):
        def ablate(layer, neurons):
            live = torch.tensor([is_live(unit in UNITS.get(layer, ())) for unit in range(128)])
            return torch.where(live, neurons, means()[layer])

        token = tokenizer().single_token
        rows, _ = by_hand([prompt.text for prompt in prompts()], ablate)
        return [row[token(*p.answer)] - row[token(*p.wrong)] for row, p in zip(rows, prompts(), strict=True)]

    expected = np.array([lds(lambda member: True), lds(lambda member: member), lds(lambda member: not member)])
    assert np.abs(expected - np.roll(expected, 1, axis=0)).max(axis=1).min() > 0.1
    table = run(OF_NEURONS).tables["faith.prompts"].sort_values("row")
    np.testing.assert_allclose(table[["ld_full", "ld_circuit", "ld_knockout"]].T, expected, atol=1e-4)


@pytest.mark.parametrize("executor", ["hooks", "auto"])
def test_activity_is_the_mean_absolute_change_at_the_positions(executor):
    own = engine_for(tiny.hf_model("gpt2"), executor, batch_size=5)
    graph = graph_of("heads_and_neurons", own.model.info)
    runner = runner_of(own, tokenize_prompts(prompts(), tokenizer()), "mean", graph)
    change = (by_hand([prompt.text for prompt in prompts()])[1] - means()).abs()
    expected = [change.mean((1, 2)), change[:, :, -1].mean(1)]
    np.testing.assert_allclose(activity_of(runner, [(), ("END",)]), np.stack(expected), atol=1e-4)
    tenths = graph.nodes.by_layer(tenths_of(runner, [("END",)])["END",], NEURONS)
    assert (
        np.take_along_axis(tenths, expected[1].argsort().numpy(), 1).tolist()
        == [[10 * i // 128 for i in range(128)]] * 3
    )


@pytest.mark.parametrize("executor", ["hooks", "auto"])
def test_a_batchs_padding_is_no_part_of_the_activity(executor):
    own = engine("gpt2", executor)
    uneven = tokenize_prompts(tiny.prompts(n=6, lengths=(4, 9)), tokenizer())
    values = torch.cat([by_hand([item.prompt.text])[1][:, 0] for item in uneven.items], dim=1)
    (activity,) = activity_of(runner_of(own, uneven, "zero", graph_of("neurons", own.model.info)), [()])
    np.testing.assert_allclose(activity, values.abs().mean(1), atol=1e-4)


def test_a_prompt_with_several_continuations_counts_once():
    own = engine("gpt2", "auto")
    graph = graph_of("neurons", own.model.info)
    continued = tokenize_prompts(tiny.continued_prompts(n=8), tokenizer())
    assert len({len(item.sequences) for item in continued.items}) > 1
    values = [by_hand([item.prompt.text])[1][:, 0, item.index_of("X")] for item in continued.items]
    (activity,) = activity_of(runner_of(own, continued, "zero", graph), [("X",)])
    np.testing.assert_allclose(activity, torch.stack(values).abs().mean(0), atol=1e-4)


@pytest.mark.slow
def test_the_random_sets_of_a_run_are_matched_and_its_methods_say_so(monkeypatch):
    drawn = []
    draw_sets = RunContext.draw_sets

    def recording(context, *arguments):
        drawn.append((context, draw_sets(context, *arguments)))
        return drawn[-1][1]

    monkeypatch.setattr(RunContext, "draw_sets", recording)
    methods = methods_of(run(OF_NEURONS, ablation="optimal", **{"ablation.steps": 1}))
    context, sets = drawn[0]
    own, *random = (sorted(context.tenths[()][each.mask]) for each in (context.selection, *sets))
    assert random == [own, own] and len(set(own)) > 5
    assert "same tenth of its layer by activity" in methods and "the mean from which the fits start" in methods
    assert "M0N9" not in methods


@pytest.mark.slow
@pytest.mark.parametrize("circuit", [OF_NEURONS, MIXED, OF_EDGES])
def test_a_protocol_runs_or_says_why_not(circuit):
    result = run(circuit, ["c20", "d05", "d07", "d08", "d01", "a5"])
    assert result.status == "ok" and all(metric.note for metric in result.metrics if metric.value is None)
    undefined = {name for name, verdict in result.verdicts.items() if verdict == "undefined"}
    assert undefined == ({"weights", "a5"} if circuit is OF_NEURONS else set())
    if circuit is MIXED:
        weights = (2 * 4 * 32 * 8 + 129 * 2 * 32) / (12 * 4 * 32 * 8 + 384 * 2 * 32)
        assert result.metric("D08.weight_share").value == pytest.approx(weights)
        compression = result.metric("FAITH.faithfulness").value / weights
        assert result.metric("D08.mdl_compression").value == pytest.approx(compression)
    if circuit is not OF_NEURONS:
        tested = run(circuit, "hypotheses", **{f"protocol.{key}": value for key, value in FEW_TESTS.items()})
        roles = tested.tables["hypotheses.incompleteness"]
        assert roles["size"].tolist() == ([130, 1] if circuit is MIXED else [2, 4])
        assert "X" not in str(without_text(result).provenance)


@pytest.mark.slow
def test_c20_restores_only_a_sample_of_many_neurons_alone(monkeypatch):
    monkeypatch.setattr("circuiteval.circuits.NeuronGraph.most_restored_alone", 3)
    result = run(OF_NEURONS, "c20", **{"baseline.sets": 0})
    assert len(result.tables["c20.neurons"]) == 3 and "sample of 3 of the 25 members" in methods_of(result)


@pytest.mark.slow
def test_circuits_of_neurons_are_compared_with_what_they_can_share():
    neurons, fewer, heads, with_mlp = map(run, (OF_NEURONS, OF_NEURONS[:5], ["L0H0"], ["L0H0", "M0"]))
    assert compare(neurons, fewer).overlap.jaccard == 5 / 25
    assert any("aren't matched by activity" in note for note in compare(neurons, fewer).notes)
    assert compare(neurons, with_mlp).overlap.jaccard == 1 / 3
    assert compare(neurons, heads).overlap is None


def test_an_edge_at_an_unknown_position_is_refused_before_the_engine_is_made(monkeypatch):
    monkeypatch.setattr("circuiteval.runner.engines.engine_for", None)
    with pytest.raises(InputError, match="needs the position 'S2'"):
        run({"edges": ["input->logits"], "at": "S2"})
