"""Batches, and waiting for the device."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from circuiteval.circuits import EdgeGraph
from circuiteval.engine import affine
from circuiteval.engine.ablations.methods import ZeroAblation
from circuiteval.engine.batch import Activations
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.edges.fast import FastEdgeExecutor
from circuiteval.engine.executors.edges.plain import PlainEdgeExecutor
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.network import Network
from tests import tiny
from tests.engine.helpers import HEADS, UNFITTED, WITH_MLPS, engine, engine_for, model_of, prompt_set, runner_of

SITES = HEADS.named({"L0H1": (), "L1H2": ("X",), "L2H3": ("END",)})
RUNS = [FULL, EMPTY, *(Intervention(kind, SITES) for kind in RunKind)]


def lds(built, method="mean", prompts=None, on=None):
    runner = runner_of(built, prompts or prompt_set(lengths=(4, 7, 9)), method, HEADS, 0)
    return np.stack([read["ld"] for read in runner.run(RUNS, on=on)])


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["fast", "hooks"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_batch_size_and_cache_size_change_nothing(family, executor):
    starved = Engine(model_of(family), executor, batch_size=3, cache_mb=0)
    for method in UNFITTED:
        np.testing.assert_allclose(lds(starved, method), lds(engine(family), method), atol=1e-4)
    assert starved.cache.nbytes == 0


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_prompts_of_other_lengths_in_the_batch_change_nothing(family):
    mixed = prompt_set(lengths=(4, 7, 9))
    short = type(mixed)(mixed.items[:8])
    assert {len(item.tokens) for item in short.items} == {5}
    np.testing.assert_allclose(lds(engine(family), prompts=mixed)[:, :8], lds(engine(family), prompts=short), atol=1e-4)


def test_a_subset_keeps_the_whole_sets_means():
    on = np.array([20, 1, 9])
    np.testing.assert_allclose(lds(engine("gpt2"), on=on), lds(engine("gpt2"))[:, on], atol=1e-4)


def test_a_run_is_computed_once(monkeypatch):
    runner = runner_of(engine("gpt2"), prompt_set(), "mean", HEADS, 0)
    first = runner.run(RUNS, ReadoutLevel.VOCAB)
    monkeypatch.setattr(runner, "executor", None)
    assert runner.run(RUNS[2:3], on=np.array([3]))[0]["ld"] == first[2]["ld"][3]


def test_a_selection_from_another_graph_is_refused():
    with pytest.raises(ValueError, match="another graph"):
        runner_of(engine("gpt2"), prompt_set(), "mean", WITH_MLPS).run(RUNS)


def test_ablations_that_differ_in_a_setting_never_share_cached_values():
    class Constant(ZeroAblation):
        value: float

        def replacements(self, runs, indices):
            zeros = runs.zeros(indices)
            return Activations(zeros.rows, {site: values + self.value for site, values in zeros.values.items()})

    built, prompts = engine("gpt2"), prompt_set()
    zero, one = (built.runner(prompts, Constant(name="c", value=v), HEADS, 0).run([EMPTY])[0]["ld"] for v in (0, 1))
    np.testing.assert_allclose(zero, lds(built, "zero", prompts)[1], atol=1e-5)
    assert np.abs(one - zero).max() > 0.1


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        masked = "index" in function.__name__ and isinstance(args[1], list | tuple)
        masked = masked and any(torch.is_tensor(index) and index.dtype == torch.bool for index in args[1])
        self.names.add("nonzero" if masked else function.__name__.partition(".")[0])
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_fast_calls_nothing_that_makes_the_host_wait(family):
    built = engine(family)
    built.cache.clear()
    runner, on = runner_of(built, prompt_set(lengths=(4, 7)), "mean_clean", WITH_MLPS, 0), np.arange(24)
    runs = [FULL, EMPTY, *(Intervention(kind, WITH_MLPS.named(SITES.members)) for kind in RunKind)]
    with torch.no_grad(), Operations() as seen:
        built.choice(WITH_MLPS).executor.run(runner.batch(on), runs, ReadoutLevel.VOCAB | ReadoutLevel.LOGITS)
        built.choice(WITH_MLPS).executor.run(runner.batch(on), runs[:4], ReadoutLevel.TOKENS)
    assert "index_select" in seen.names
    assert not seen.names & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "is_nonzero"}


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "gemma3"])
def test_the_edge_executors_leave_no_tensor_on_the_host_and_never_wait(family):
    # The meta device holds no values, so waiting for one fails, and so does mixing it with the host's tensors.
    built, graph = engine_for(tiny.hf_model(family), "hooks"), EdgeGraph("edges", tiny.LAYERS, tiny.HEADS)
    built.hooks.zeros(graph.sites)  # the widths are measured while the model still has values
    built.model.bridge.original_model.to("meta")
    built.hooks.device = built.model.device
    network, some = Network(built.model), graph.select(range(0, len(graph), 2))
    fast = FastEdgeExecutor(network, built.cache)
    batch = runner_of(built, prompt_set(lengths=(4, 7)), "counterfactual", graph, 0, fast).batch(np.arange(24))
    with torch.no_grad():
        read = fast.run(batch, [FULL, EMPTY, *(Intervention(kind, some) for kind in RunKind)], ReadoutLevel.VOCAB)
        read += fast.run(batch, [Intervention(RunKind.KNOCKOUT, some)], ReadoutLevel.TOKENS)
        masks = torch.ones(1, 1, len(graph), device="meta")
        assert PlainEdgeExecutor(built.model, built.cache, network).masked_logits(batch, masks).is_meta
    assert all(values.is_meta for each in read for values in each.values())


@pytest.mark.slow
@pytest.mark.skipif(not affine.HAS_ONEDNN, reason="this torch has no oneDNN")
@pytest.mark.parametrize("avx512", [True, False])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_kernel_for_large_products_gives_the_same(family, avx512, monkeypatch):
    want = lds(engine(family, "hooks"))
    monkeypatch.setattr(affine, "USE_ONEDNN", True)
    monkeypatch.setattr(affine, "HAS_AVX512", avx512)
    monkeypatch.setattr(affine, "ONEDNN_FROM", 1)
    with Operations() as seen:
        got = lds(Engine(model_of(family), "fast"))
    assert {"_linear_pointwise", "_reorder_linear_weight"} <= seen.names
    np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.skipif(not affine.HAS_ONEDNN, reason="this torch has no oneDNN")
def test_weights_are_packed_only_while_there_is_room():
    first, second = torch.ones(2, 8, 8)
    packed = affine.PackedWeights()
    packed.reset(room=first.nbytes + 1)
    assert packed.of(first) is packed.of(first) is not None
    assert packed.of(second) is None


@pytest.mark.slow
@pytest.mark.skipif(not affine.HAS_ONEDNN, reason="this torch has no oneDNN")
def test_no_packed_weight_outlives_a_job_to_hide_a_change_of_the_model(monkeypatch):
    monkeypatch.setattr(affine, "USE_ONEDNN", True)
    monkeypatch.setattr(affine, "ONEDNN_FROM", 1)
    built = engine_for(tiny.hf_model("llama"), "fast")
    before = lds(built)
    built.end_job()
    built.network.blocks[1].down.weight.mul_(2)
    after = lds(built)
    assert np.abs(after - before).max() > 0.01
    np.testing.assert_allclose(after, lds(Engine(built.model, "hooks")), atol=1e-4)
