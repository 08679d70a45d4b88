"""Head readings and weight figures, against their plain formulas."""

import numpy as np
import pytest
import torch

from circuiteval.engine.heads import head_weights, read_heads
from tests import tiny
from tests.engine.helpers import engine, engine_for, prompt_set
from tests.stand_in_gpu import GPU, posing_gpu


@pytest.mark.parametrize("family", tiny.FAMILIES)
@torch.no_grad()
def test_head_readings(family):
    built = engine(family, "hooks")
    bridge, texts = built.model.bridge, [item.tokens for item in prompt_set(n=6, lengths=(7, 3, 5)).items][::-1]
    read = read_heads(built, texts)
    gain = bridge.ln_final.original_component.weight
    for i, tokens in enumerate(texts):
        _, cache = bridge.run_with_cache(torch.tensor([tokens]))
        z, scores = cache["blocks.1.attn.hook_z"][0, -1, 2], cache["blocks.1.attn.hook_attn_scores"][0, 2, -1]
        logits = (z @ bridge.blocks[1].attn.W_O[2] * gain) @ bridge.W_U
        got = [each[i, 1, 2] for each in (read.mean_abs_z, read.logit_rms, read.mean_abs_score, read.off_first)]
        pattern = cache["blocks.1.attn.hook_pattern"][0, 2, -1]
        np.testing.assert_allclose(
            got, [z.abs().mean(), logits.std(correction=0), scores.abs().mean(), 1 - pattern[0]], rtol=1e-3
        )


@pytest.mark.parametrize("family", ["gemma2", "gemma3", "olmo2"])
@torch.no_grad()
def test_a_scale_that_the_norm_after_attention_takes_out_moves_no_direct_logit(family):
    model, texts = tiny.hf_model(family), [item.tokens for item in prompt_set(n=6).items]
    before = read_heads(engine_for(model, "hooks"), texts).logit_rms
    model.model.layers[1].self_attn.o_proj.weight *= 10
    assert before.min() > 0.01
    np.testing.assert_allclose(read_heads(engine_for(model, "hooks"), texts).logit_rms, before, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_scores_are_queries_times_keys_where_the_bridge_shows_only_the_pattern(dtype):
    model, tokens, seen = tiny.hf_model("opt").to(dtype), prompt_set().items[0].tokens, {}
    read = read_heads(engine_for(model, "hooks"), [tokens])
    for name in ("q_proj", "k_proj"):
        projection = getattr(model.model.decoder.layers[1].self_attn, name)
        projection.register_forward_hook(lambda module, inputs, output, name=name: seen.update({name: output[0]}))
    model(torch.tensor([tokens]))
    scores = seen["k_proj"][:, 16:24].float() @ seen["q_proj"][-1, 16:24].float() / 8**0.5
    want = [scores.abs().mean(), 1 - scores.softmax(0)[0]]
    rounding = max(1e-4, 2 * torch.finfo(dtype).eps)
    np.testing.assert_allclose([read.mean_abs_score[0, 1, 2], read.off_first[0, 1, 2]], want, rtol=rounding)
    assert np.isfinite(read.logit_rms).all()


def test_a_longer_text_in_the_batch_shifts_no_score():
    # MPT's position bias counts from the end of the padded text.
    built, texts = engine_for(tiny.hf_model("mpt")), [item.tokens for item in prompt_set(n=6, lengths=(3, 9)).items]
    together, alone = (read_heads(built, some).mean_abs_score[0] for some in (texts, texts[:1]))
    np.testing.assert_allclose(together, alone, rtol=1e-4)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@torch.no_grad()
def test_weight_figures_equal_those_of_the_whole_matrices(family):
    model = engine(family).model
    figures = head_weights(model)

    def matrices(layer, head):
        attention = model.bridge.blocks[layer].attn
        shared = head * len(attention.W_K) // tiny.HEADS
        return attention.W_Q[head] @ attention.W_K[shared].T, attention.W_V[shared] @ attention.W_O[head]

    (_, early), (qk, ov) = matrices(0, 3), matrices(2, 1)
    np.testing.assert_allclose(figures.ov_singular_values[9], torch.linalg.svdvals(ov)[:8], rtol=1e-3)
    np.testing.assert_allclose(figures.qk_singular_values[9], torch.linalg.svdvals(qk)[:8], rtol=1e-3)
    for kind, late in {"q": qk, "k": qk.T, "v": ov}.items():
        want = (early @ late).norm() / early.norm() / late.norm()
        assert figures.composition[kind][3, 9] == pytest.approx(float(want), rel=1e-3)
        assert np.isnan(figures.composition[kind][[9, 8], [3, 9]]).all()


def test_the_weights_are_compared_on_the_models_device(monkeypatch):
    want = head_weights(engine("llama").model)
    places = []
    with posing_gpu():
        model = engine_for(tiny.hf_model("llama").to(GPU)).model
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "__matmul__", lambda a, b: places.append(a.device) or torch.matmul(a, b))
            got = head_weights(model)
    assert set(places) == {GPU}
    np.testing.assert_array_equal(got.ov_singular_values, want.ov_singular_values)
    for kind in "qkv":
        np.testing.assert_array_equal(got.composition[kind], want.composition[kind])
