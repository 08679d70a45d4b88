"""The fast edge executor against the plain one, and both against what is known without them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.prompts import PromptSet
from tests import tiny
from tests.engine.edge_helpers import FAMILIES, PLANTED, both, engine, graph_of, hf_model, planted
from tests.engine.helpers import DEVICES, UNFITTED, WITH_MLPS, engine_for, prompt_set, runner_of

EVERYTHING = ReadoutLevel.VOCAB | ReadoutLevel.LOGITS


def scattered(graph, share, seed=0):
    return graph.masked(np.random.default_rng(seed).random(len(graph)) < share)


@torch.no_grad()
def model_logprobs(model, sequences):
    return np.stack([model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).numpy() for tokens in sequences])


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=8, phases=[Phase.generate])
@given(data=st.data(), method=st.sampled_from(list(UNFITTED)), bos=st.booleans(), seed=st.integers(0, 99))
def test_fast_equals_plain(family, device, data, method, bos, seed):
    built = engine(family, device)
    lengths = data.draw(st.lists(st.integers(3, 9), min_size=1, max_size=3))
    paired = method == "counterfactual" or data.draw(st.booleans())
    prompts = prompt_set(bos, n=10, seed=seed, lengths=lengths, counterfactuals=paired)
    readout = data.draw(st.sampled_from([ReadoutLevel.LD, EVERYTHING, ReadoutLevel.TOKENS]))
    kinds = [kind for kind in RunKind if not (kind is RunKind.RESTORED and ReadoutLevel.TOKENS in readout)]
    graph = graph_of(built)
    (paths,) = graph.select(range(data.draw(st.integers(1, 40)))).random_like(1, seed, "uniform")
    sets = [paths, scattered(graph, data.draw(st.sampled_from([0.03, 0.2, 0.6, 0.97])), seed)]
    runs = [FULL, EMPTY, *(Intervention(kind, each) for kind in kinds for each in sets)]
    fast, plain = (runner.run(runs, readout) for runner in both(built, prompts, method))
    for run, got, want in zip(runs, fast, plain, strict=True):
        for name in want:
            np.testing.assert_allclose(got[name], want[name], atol=1e-4, err_msg=f"{name} of {run.kind}")


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=2, phases=[Phase.generate])
@given(method=st.sampled_from(list(UNFITTED)), seed=st.integers(0, 99))
def test_all_edges_give_the_model_and_none_give_it_on_the_counterfactual(family, method, seed):
    built, prompts, model = engine(family), prompt_set(n=10, seed=seed, lengths=(4, 8)), hf_model(family)
    none = graph_of(built).select([])
    every = none.complement()
    whole = [(RunKind.CIRCUIT, every), (RunKind.RESTORED, every), (RunKind.KNOCKOUT, none)]
    nothing = [(RunKind.CIRCUIT, none), (RunKind.RESTORED, none), (RunKind.KNOCKOUT, every)]
    for name, runs, texts in ((method, whole, "tokens"), ("counterfactual", nothing, "counterfactual")):
        want = model_logprobs(model, [getattr(item, texts) for item in prompts.items])
        for runner in both(built, prompts, name):
            # Past the runner, which would take these for the full and the empty run.
            with torch.no_grad():
                batch, asked = runner.batch(np.arange(len(prompts))), [Intervention(*run) for run in runs]
                for read in runner.executor.run(batch, asked, ReadoutLevel.LOGPROBS):
                    np.testing.assert_allclose(read["logprobs"], want, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_ablating_every_edge_out_of_a_node_is_ablating_the_node(family):
    built, prompts = engine(family), prompt_set(lengths=(4, 7))
    graph, nodes = graph_of(built), ("L0H1", "L1H3", "M1")
    out = graph.select(i for i, name in enumerate(graph.names) if name.partition("->")[0] in nodes)
    by_nodes = runner_of(built, prompts, "mean", WITH_MLPS, 0, built.hooks)
    (want,) = by_nodes.run([Intervention(RunKind.KNOCKOUT, WITH_MLPS.named(dict.fromkeys(nodes, ())))])
    for runner in both(built, prompts, "mean"):
        np.testing.assert_allclose(runner.run([Intervention(RunKind.KNOCKOUT, out)])[0]["ld"], want["ld"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_planted_path_is_a_perfect_circuit_and_its_random_circuits_are_not(family):
    built = engine_for(planted(family), "fast")
    path = graph_of(built).named(dict.fromkeys(PLANTED, ()))
    others = [each for match in ("uniform", "layer") for each in path.random_like(5, 0, match) if each != path]
    others += [path.without(member) for member in path.indices]
    for runner in both(built, prompt_set(n=12, lengths=(5, 7)), "counterfactual"):
        own, *rest = runner.run([Intervention(RunKind.CIRCUIT, each) for each in [path, *others]], ReadoutLevel.VOCAB)
        full, empty, knockout = runner.run([FULL, EMPTY, Intervention(RunKind.KNOCKOUT, path)])
        np.testing.assert_allclose(own["ld"], full["ld"], atol=1e-4)
        np.testing.assert_allclose(knockout["ld"], empty["ld"], atol=1e-4)
        assert min(np.abs(each["ld"] - full["ld"]).max() for each in rest) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "neox"])
def test_transformer_lens_gives_the_same_faithfulness(family):
    from transformer_lens.tools.analysis.attribution_patching import Node, faithfulness

    built, prompts = engine_for(hf_model(family), "fast"), prompt_set(n=6)
    graph, item = graph_of(built), prompts.items[0]
    circuit = scattered(graph, 0.4).pruned()

    def writer(node, position):
        if node is None:
            return Node("embed", position)
        return Node("mlp_out", position, node.layer) if node.is_mlp else Node("attn_head_out", position, *node[:2])

    def reader(node, port, position):
        if node is None:
            return Node("logits", position, tiny.LAYERS - 1)
        return Node(f"{port}_input", position, *node[:2]) if port else Node("mlp_in", position, node.layer)

    runs = [FULL, EMPTY, Intervention(RunKind.CIRCUIT, circuit)]
    ours = [[read["ld"][0] for read in runner.run(runs)] for runner in both(built, prompts, "counterfactual")]
    theirs = faithfulness(
        built.model.bridge,
        torch.tensor([item.tokens]),
        torch.tensor([item.counterfactual]),
        lambda logits: logits[0, -1, item.answers[0][0]] - logits[0, -1, item.wrongs[0][0]],
        [
            (writer(graph.sources[source], position), reader(*graph.destinations[destination], position))
            for source, destination in zip(*graph.ends(np.array(circuit.indices)), strict=True)
            for position in range(len(item.tokens))
        ],
    )
    assert theirs.total_edges == len(graph) * len(item.tokens)
    assert min(abs(theirs.recovered), abs(theirs.recovered - 1)) > 0.05
    for full, empty, kept in ours:
        assert (kept - empty) / (full - empty) == pytest.approx(theirs.recovered, abs=1e-3)


def test_a_destination_that_loses_all_its_edges_reads_no_rounding_noise():
    # Under zero ablation it reads 0, and a norm would blow up whatever is left of a subtraction.
    graph = graph_of(engine("qwen2"))
    into = graph.select(i for i, name in enumerate(graph.names) if name.endswith(("M1", "logits")))
    for runner in both(engine("qwen2"), prompt_set(), "zero"):
        assert not runner.run([Intervention(RunKind.KNOCKOUT, into)])[0]["ld"].any()


@pytest.mark.slow
def test_nor_does_the_norm_after_a_layer_whose_heads_are_all_ablated():
    graph = graph_of(engine("gemma3"))
    heads = Intervention(RunKind.KNOCKOUT, graph.named({f"L2H{head}->logits": () for head in range(tiny.HEADS)}))
    fast, plain = (runner.run([heads])[0]["ld"] for runner in both(engine("gemma3"), prompt_set(), "zero"))
    np.testing.assert_allclose(fast, plain, atol=1e-5)


@pytest.mark.slow
def test_a_large_graph_gets_smaller_batches_and_the_same_figures(monkeypatch):
    built, sizes = engine("gpt2"), []
    fast, runs = (
        built.choice(graph_of(built)).executor,
        [Intervention(kind, scattered(graph_of(built), 0.3)) for kind in RunKind],
    )
    want = both(built, prompt_set(), "resample")[0].run(runs)
    monkeypatch.setattr(built.budget, "batch_bytes", 300_000)
    monkeypatch.setattr(
        fast, "run", lambda batch, *rest, run=fast.run: sizes.append(len(batch.items)) or run(batch, *rest)
    )
    got = both(built, prompt_set(), "resample")[0].run(runs)
    assert sizes == [5, 5, 5, 5, 4]
    np.testing.assert_allclose([each["ld"] for each in got], [each["ld"] for each in want], atol=1e-5)


@pytest.mark.slow
def test_a_prompt_that_is_its_own_counterfactual_or_begins_another():
    items = list(prompt_set(n=8, lengths=(6,)).items)
    items[0] = replace(items[0], counterfactual=items[0].tokens)
    items[1] = replace(items[1], tokens=items[2].tokens[:5], counterfactual=items[2].counterfactual[:5])
    runs = [
        Intervention(kind, scattered(graph_of(engine("llama")), 0.3)) for kind in (RunKind.CIRCUIT, RunKind.KNOCKOUT)
    ]
    fast, plain = (
        each.run(runs, ReadoutLevel.TOKENS) for each in both(engine("llama"), PromptSet(items), "counterfactual")
    )
    for got, want in zip(fast, plain, strict=True):
        np.testing.assert_allclose(got["token_nll"], want["token_nll"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["gpt2", "gemma3"])
def test_half_precision_weights_stay_near_float32(family, device):
    runs = [Intervention(kind, scattered(graph_of(engine(family)), 0.3)) for kind in RunKind]
    want = both(engine(family), prompt_set(), "mean")[0].run(runs, ReadoutLevel.VOCAB)
    half = engine_for(hf_model(family).to(device, torch.bfloat16), "fast")
    for runner in both(half, prompt_set(), "mean"):
        got = runner.run(runs, ReadoutLevel.VOCAB)
        errors = [np.abs(a["logprob"] - b["logprob"]).mean() for a, b in zip(got, want, strict=True)]
        assert 0 < max(errors) < 16 * torch.finfo(torch.bfloat16).eps
