"""A model in half precision gives float32 logits on every path, and is checked as strictly as one in float32."""

from functools import cache

import numpy as np
import pytest
import torch

from circuiteval import InputError
from circuiteval.circuits import graph_of
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.generation import generate
from circuiteval.engine.intervention import FULL, Intervention, Objective, ReadoutLevel, RunKind
from circuiteval.engine.masks.gradient import GatedRuns
from circuiteval.engine.network import Block
from circuiteval.engine.scoring import Completion
from circuiteval.engine.tracing.lens import lens
from circuiteval.engine.tracing.trace import trace, with_noise
from circuiteval.models.model import adopt_model
from tests import tiny
from tests.engine.helpers import engine_for, prompt_set, runner_of
from tests.models.families import FAMILIES

pytestmark = pytest.mark.slow
HALVES = (torch.bfloat16, torch.float16)
COMPLETION = Completion((7, 9, 11), (5,))


@torch.no_grad()
def with_large_logits(constant=100):
    """Return a GPT-2 whose logits lie near 100, as the real one's do, where bfloat16 steps by 0.5."""
    model = tiny.hf_model("gpt2", tie_word_embeddings=False)
    model.transformer.ln_f.weight[0] = 0
    model.transformer.ln_f.bias[0] = constant
    model.lm_head.weight[:, 0] = 1
    return model.bfloat16()


@cache
def shared_engine(constant, executor):
    return engine_for(with_large_logits(constant), executor)


def counterfactual_runner(engine, universe):
    return runner_of(engine, prompt_set(n=6), "counterfactual", graph_of(universe, engine.model.info))


def figures(engine, universe, readout, name, kinds=RunKind):
    runner = counterfactual_runner(engine, universe)
    some = runner.graph.select(range(0, len(runner.graph), 2))
    return [run[name] for run in runner.run([FULL, *(Intervention(kind, some) for kind in kinds)], readout)]


def gated_loss(engine):
    runner = counterfactual_runner(engine, "edges")
    runs = GatedRuns(engine, runner, (), lambda run, full: run["ld"])
    return [runs.gradient(np.array([i]), np.full(len(runner.graph), 0.9))[0] for i in range(6)]


def attributions(engine, universe):
    return attribute(engine, counterfactual_runner(engine, universe), Objective("logprob"), np.arange(6))


def traced(engine):
    return np.log(trace(engine, with_noise(engine, COMPLETION, (1,), 0.1, 1, seed=0), 2, window=1).restored["mlp"])


PATHS = {
    "nodes": lambda engine: figures(engine, "heads", ReadoutLevel.LD, "ld"),
    "neurons": lambda engine: figures(engine, "neurons", ReadoutLevel.VOCAB, "logprob"),
    "edges": lambda engine: figures(engine, "edges", ReadoutLevel.LD, "ld"),
    "each token's loss": lambda engine: figures(engine, "heads", ReadoutLevel.TOKENS, "token_nll", [RunKind.KNOCKOUT]),
    "gradients of nodes": lambda engine: attributions(engine, "heads"),
    "gradients of edges": lambda engine: attributions(engine, "edges"),
    "masks": gated_loss,
    "traces": traced,
    "lens": lambda engine: np.log(lens(engine, [COMPLETION])[0].probability),
    "generation": lambda engine: [each.logprobs for each in generate(engine, [(0, 5, 9), (0, 7), (0, 8)], 1)],
}


@pytest.mark.parametrize("executor", ["fast", "hooks"])
@pytest.mark.parametrize("path", PATHS)
def test_a_constant_in_all_logits_costs_no_precision(path, executor):
    got, want = (PATHS[path](shared_engine(constant, executor)) for constant in (100, 0))
    np.testing.assert_allclose(got, want, atol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_every_family_gives_logits_that_bfloat16_cannot_hold(family):
    engine = Engine(adopt_model(FAMILIES[family].given().to(torch.bfloat16), tiny.hf_tokenizer(), True))
    logits = engine.hooks.next_token_logits([COMPLETION.prompt])
    assert logits.dtype == torch.float32 and (logits != logits.bfloat16()).float().mean() > 0.9
    assert len(generate(engine, [COMPLETION.prompt], 2)[0].tokens) == 2
    if engine.model.info.family:
        for universe in ("heads_and_neurons", "edges"):
            assert engine.choice(graph_of(universe, engine.model.info)).discrepancy < 1e-3


def test_autograd_keeps_no_float32_copy_of_the_unembedding():
    engine = engine_for(with_large_logits())
    kept = []
    stream = torch.ones(2, 32, dtype=torch.bfloat16, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        logits = engine.network.logits(stream)
    assert logits.dtype == torch.float32
    assert all(tensor.numel() < engine.network.unembed.weight.numel() for tensor in kept if tensor.itemsize == 4)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("universe", ["heads", "edges"])
def test_a_block_that_is_a_little_wrong_fails_the_check(monkeypatch, universe, dtype):
    right = Block.mlp
    monkeypatch.setattr(Block, "mlp", lambda *arguments: 1.05 * right(*arguments))
    engine = engine_for(with_large_logits().to(dtype))
    choice = engine.choice(graph_of(universe, engine.model.info))
    assert choice.executor.name == "hooks" and "fast and hooks differ" in choice.note


def test_edges_are_refused_where_a_block_is_wrong_in_both_executors(monkeypatch):
    engine = engine_for(with_large_logits())
    monkeypatch.setattr(engine.network.blocks[1], "scale", 1.0)
    with pytest.raises(InputError, match="With every edge kept"):
        engine.choice(graph_of("edges", engine.model.info))


@torch.no_grad()
def overflowing(what):
    model = tiny.hf_model("gpt2")
    model.transformer.h[1].mlp.c_proj.weight *= {"activation": 5e4, "weight": 1e6}[what]
    return model.half()


@pytest.mark.parametrize(
    ("path", "executor"),
    [("nodes", "fast"), ("edges", "fast"), ("edges", "hooks"), ("gradients of edges", "fast"), ("generation", "fast")],
)
@pytest.mark.parametrize("what", ["activation", "weight"])
def test_an_overflow_in_float16_is_called_one(what, path, executor):
    with pytest.raises(InputError, match=r"overflows.*model\.dtype="):
        PATHS[path](engine_for(overflowing(what), executor))
