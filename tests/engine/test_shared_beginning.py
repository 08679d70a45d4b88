"""Prompts that begin with the same long text, as few-shot prompts do."""

import random
from dataclasses import replace

import numpy as np
import pytest

from circuiteval.circuits import EdgeGraph, graph_of
from circuiteval.engine.ablations import pools
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.fast.attention import Attention
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, Objective, ReadoutLevel, RunKind
from circuiteval.engine.prefix_tree import PrefixTree
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from tests import tiny
from tests.engine.helpers import HEADS, UNFITTED, engine, model_of, runner_of, tokenizer

SHOTS = " ".join(random.Random(0).choices(tiny.WORDS, k=60)) + " "
EDGES = EdgeGraph("edges", tiny.LAYERS, tiny.HEADS)


def few_shot(prompts, other_shots=SHOTS):
    def longer(prompt):
        positions = {"X": prompt.positions["X"] + len(SHOTS), "SHOT": 30}
        counterfactual = other_shots + prompt.counterfactual
        return replace(prompt, text=SHOTS + prompt.text, counterfactual=counterfactual, positions=positions)

    return tokenize_prompts(list(map(longer, prompts)), tokenizer())


def graph_named(name, family="gpt2"):
    return EDGES if name == "edges" else graph_of(name, model_of(family).info)


def figures(built, prompts, method, graph):
    chosen = range(1, len(graph), 2)
    some = graph.select(chosen, dict.fromkeys(chosen[::3], ("X", "SHOT")))
    runs = [FULL, EMPTY, *(Intervention(kind, some) for kind in RunKind)]
    runner = runner_of(built, prompts, method, graph)
    read = [each["ld"] for each in runner.run(runs)]
    live = [each for each in runs if each.kind is not RunKind.RESTORED]
    read += [np.nan_to_num(each["token_nll"]).ravel() for each in runner.run(live, ReadoutLevel.TOKENS)]
    return np.concatenate(read)


def assert_as_unshared(monkeypatch, prompts, method, graph, family="gpt2"):
    """Hold `fast` in several batches against `hooks`, with an ablation that knows nothing of the beginning."""
    built = engine(family)
    built.cache.clear()
    monkeypatch.setattr(built.batcher, "size", 10)
    monkeypatch.setattr(built.batcher, "exact", True)
    assert runner_of(built, prompts, method, graph).reference.shared > 50
    got = figures(built, prompts, method, graph)
    monkeypatch.setattr(pools, "LONG_BEGINNING", 1000)
    np.testing.assert_allclose(got, figures(Engine(built.model, "hooks"), prompts, method, graph), atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", UNFITTED)
def test_each_ablation_gives_the_same_with_the_beginning_shared(monkeypatch, method):
    prompts = few_shot(tiny.prompts(n=12, lengths=(5, 5, 5, 7)))  # the longer ones are a small group
    assert_as_unshared(monkeypatch, prompts, method, HEADS)


@pytest.mark.slow
@pytest.mark.parametrize("changed", [False, True], ids=["the same shots", "other shots"])
@pytest.mark.parametrize(
    ("universe", "family"),
    [("heads_and_mlps", "neox"), ("neurons", "llama"), ("heads_and_neurons", "gpt2"), ("edges", "gemma3")],
)
def test_each_universe_gives_the_same_with_the_beginning_shared(monkeypatch, universe, family, changed):
    shots = SHOTS[:90] + "ba" + SHOTS[92:] if changed else SHOTS
    assert (shots != SHOTS) == changed
    prompts = few_shot(tiny.continued_prompts(n=12, lengths=(5, 6)), shots)
    assert_as_unshared(monkeypatch, prompts, "mean", graph_named(universe, family), family)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mean", "zero"])
@pytest.mark.parametrize("universe", ["heads", "edges"])
def test_attributions_are_the_same_with_the_beginning_shared(universe, method):
    prompts = few_shot(tiny.prompts(n=10, lengths=(5, 6)))
    fast, plain = (
        attribute(built, runner_of(built, prompts, method, graph_named(universe)), Objective(), np.arange(10))
        for built in (engine("gpt2"), engine("gpt2", "hooks"))
    )
    np.testing.assert_allclose(fast, plain, atol=1e-4)


@pytest.mark.parametrize("method", ["mean", "counterfactual"])
@pytest.mark.parametrize("universe", ["heads", "neurons", "edges"])
def test_the_beginning_is_computed_once_for_all_batches(monkeypatch, universe, method):
    built = engine("gpt2")
    graph = graph_named(universe)
    built.choice(graph)
    monkeypatch.setattr(built.batcher, "size", 4)
    block = built.network.blocks[-1]
    rows = []
    add_attention = block.add_attention
    monkeypatch.setattr(block, "add_attention", lambda x, *rest: rows.append(len(x)) or add_attention(x, *rest))

    def rows_computed(prompts):
        built.cache.clear()
        rows.clear()
        some = graph.select(range(1, len(graph), 2))
        runner_of(built, prompts, method, graph).run([FULL, Intervention(RunKind.CIRCUIT, some)])
        return sum(rows)

    prompts = tiny.prompts(n=40, lengths=(5, 6))
    assert rows_computed(few_shot(prompts)) < rows_computed(tokenize_prompts(prompts, tokenizer())) + 1.5 * 60


def test_a_shared_beginning_doesnt_make_the_batches_smaller():
    runner = runner_of(engine("gpt2"), few_shot(tiny.prompts(n=100)), "mean", HEADS)
    assert runner.in_batches(np.arange(100), lambda part: part) == [slice(0, 100)]


def test_a_batch_size_that_was_given_holds_with_a_shared_beginning():
    runner = runner_of(Engine(model_of("gpt2"), "fast", batch_size=50), few_shot(tiny.prompts(n=100)), "mean", HEADS)
    assert runner.in_batches(np.arange(100), lambda part: part) == [slice(0, 50), slice(50, 100)]


def test_attention_doesnt_copy_the_beginning_for_each_prompt():
    tree = PrefixTree([item.tokens for item in few_shot(tiny.prompts(n=100)).items])
    attention = Attention(engine("gpt2").network, tree, np.arange(len(tree)))
    assert attention.keys.numel() < 3 * len(tree)
    assert attention.slots.numel() < 2 * len(tree)
