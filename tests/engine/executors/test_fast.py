"""`fast` against `hooks`."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from circuiteval.core.errors import InputError
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from tests import tiny
from tests.engine import edge_helpers
from tests.engine.helpers import DEVICES, HEADS, UNFITTED, WITH_MLPS, engine, engine_for, prompt_set, runner_of

PLACES = [(), (), ("END",), ("X",), ("X-1",), ("X", "END"), ("X-2",), ("END-1",)]
SOME = WITH_MLPS.named({"L0H1": (), "L1H2": ("X",), "M1": (), "L2H3": ("END",)})


def selections(graph):
    return st.dictionaries(st.sampled_from(graph.names), st.sampled_from(PLACES), max_size=16).map(graph.named)


def assert_executors_agree(engine, prompts, method, graph, interventions, readout, tolerance=1e-4):
    assert engine.choice(WITH_MLPS).executor.name == "fast"
    fast, hooks = (
        runner_of(engine, prompts, method, graph, 0, executor).run(interventions, readout)
        for executor in (engine.choice(WITH_MLPS).executor, engine.hooks)
    )
    for intervention, got, want in zip(interventions, fast, hooks, strict=True):
        for name in want:
            np.testing.assert_allclose(got[name], want[name], atol=tolerance, err_msg=f"{name} of {intervention}")


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
@settings(max_examples=60)
@given(data=st.data())
def test_fast_equals_hooks(family, device, data):
    assert_agree_on_drawn_runs(engine(family, "fast", device), data)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3", "gemma2", "gemma3"])
@settings(max_examples=12)
@given(data=st.data())
def test_fast_equals_hooks_with_windows_and_norms_after_attention(family, device, data):
    assert_agree_on_drawn_runs(edge_helpers.engine(family, device), data)


def assert_agree_on_drawn_runs(built, data):
    method, graph = data.draw(st.sampled_from(list(UNFITTED))), data.draw(st.sampled_from([HEADS, WITH_MLPS]))
    prompts = prompt_set(
        data.draw(st.booleans()),
        n=data.draw(st.integers(8, 20)),
        seed=data.draw(st.integers(0, 99)),
        lengths=data.draw(st.lists(st.integers(3, 9), min_size=1, max_size=4)),
        counterfactuals=method == "counterfactual" or data.draw(st.booleans()),
    )
    readout = data.draw(
        st.sampled_from([ReadoutLevel.LD, ReadoutLevel.VOCAB | ReadoutLevel.LOGITS, ReadoutLevel.TOKENS])
    )
    kinds = [kind for kind in RunKind if not (kind is RunKind.RESTORED and ReadoutLevel.TOKENS in readout)]
    sets = data.draw(st.lists(selections(graph), min_size=1, max_size=3))
    interventions = [FULL, EMPTY, *(Intervention(kind, sites) for kind in kinds for sites in sets)]
    assert_executors_agree(built, prompts, method, graph, interventions, readout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("neox", {"use_parallel_residual": False}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu"}),
        ("llama", {"head_dim": 16, "attention_bias": True, "mlp_bias": True}),
        ("qwen2", {}),
        ("mistral", {}),
    ],
)
def test_variants_of_the_families(family, changes):
    built = engine_for(tiny.hf_model(family, **changes))
    runs = [Intervention(kind, SOME) for kind in RunKind]
    assert_executors_agree(built, prompt_set(lengths=(4, 7)), "mean", WITH_MLPS, runs, ReadoutLevel.VOCAB)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_half_precision_weights_stay_near_float32(family, dtype, device):
    runs = [FULL, *(Intervention(kind, SOME) for kind in RunKind)]
    half = engine_for(tiny.hf_model(family).to(device, dtype), "fast")
    want = runner_of(engine(family), prompt_set(), "mean", WITH_MLPS, 0).run(runs, ReadoutLevel.VOCAB)
    for executor in (half.choice(WITH_MLPS).executor, half.hooks):
        got = runner_of(half, prompt_set(), "mean", WITH_MLPS, 0, executor).run(runs, ReadoutLevel.VOCAB)
        errors = [np.abs(a["logprob"] - b["logprob"]).mean() for a, b in zip(got, want, strict=True)]
        assert 0 < max(errors) < 16 * torch.finfo(dtype).eps
        # A log-probability that was computed in half precision would survive this rounding.
        assert (torch.tensor(got[0]["logprob"]).to(dtype).double().numpy() != got[0]["logprob"]).any()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["olmo2", "opt"])
def test_an_unknown_architecture_says_so_and_runs_through_hooks(family):
    built = engine_for(tiny.hf_model(family))
    assert built.choice(WITH_MLPS).executor.name == "hooks"
    assert "fast doesn't know" in built.choice(WITH_MLPS).note

    # Zeroing a head's columns of W_O and an MLP's output layer is a zero knockout of the two.
    edited = tiny.hf_model(family)
    block = edited.get_decoder().layers[1]
    with torch.no_grad():
        (block.self_attn.out_proj if family == "opt" else block.self_attn.o_proj).weight[:, 16:24] = 0
        for weight in (block.fc2 if family == "opt" else block.mlp.down_proj).parameters():
            weight.zero_()
        prompts = prompt_set(lengths=(4, 7))
        logits = [edited(torch.tensor([item.tokens])).logits[0, -1] for item in prompts.items]
    want = [row[item.answers[0][0]] - row[item.wrongs[0][0]] for row, item in zip(logits, prompts.items, strict=True)]
    knockout = Intervention(RunKind.KNOCKOUT, WITH_MLPS.named({"L1H2": (), "M1": ()}))
    np.testing.assert_allclose(
        runner_of(built, prompts, "zero", WITH_MLPS, 0).run([knockout])[0]["ld"], want, atol=1e-4
    )

    with pytest.raises(InputError, match="engine=fast can't run this model"):
        Engine(built.model, "fast").choice(WITH_MLPS)


@pytest.mark.parametrize("executor", ["fast", "hooks"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
@torch.no_grad()
def test_the_executors_reach_full_and_empty_by_the_long_way_too(family, executor):
    built = engine(family, executor)
    runner, on = runner_of(built, prompt_set(lengths=(4, 7)), "mean", WITH_MLPS, 0), np.arange(24)
    whole = WITH_MLPS.select([]).complement()
    runs = [FULL, EMPTY, *(Intervention(kind, whole) for kind in RunKind)]
    full, empty, *long = (
        r["ld"] for r in built.choice(WITH_MLPS).executor.run(runner.batch(on), runs, ReadoutLevel.LD)
    )
    assert (full - empty).abs().max() > 0.1
    torch.testing.assert_close(torch.stack(long), torch.stack([full, empty, full]), atol=1e-4, rtol=0)
