"""Causal traces and the logit lens, against plain Hugging Face models."""

import numpy as np
import pytest
import torch

from circuiteval.engine.scoring import Completion
from circuiteval.engine.tracing.lens import lens
from circuiteval.engine.tracing.trace import embedding_sd, trace, with_noise
from tests import tiny
from tests.engine.plain_models import COMPLETION, FAMILIES, engine, logprobs, plain, probability


def traced(own, completion=COMPLETION, subject=(2, 3), scale=3.0):
    return trace(own, with_noise(own, completion, subject, scale * embedding_sd(own), 3, seed=0), subject[0], window=2)


@pytest.mark.parametrize(("family", "executor"), [*((each, "hooks") for each in FAMILIES), ("llama", "fast")])
def test_the_last_tokens_last_layer_recovers_the_answer_and_zero_noise_changes_nothing(family, executor):
    clean = probability(plain(family), COMPLETION)
    done, silent = traced(engine(family, executor)), traced(engine(family, executor), scale=0)
    assert done.clean == pytest.approx(clean, rel=1e-3)
    assert not np.allclose(done.noised, clean, rtol=0.01, atol=0)
    np.testing.assert_allclose(done.restored["residual"][:, -1, -1], clean, rtol=1e-3)
    for kind in ("mlp", "attention"):
        assert not np.allclose(done.restored[kind][:, 3, 0], done.noised, rtol=1e-3, atol=0)
    for values in (silent.noised, *silent.restored.values()):
        np.testing.assert_allclose(values, clean, rtol=1e-3)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize(
    ("completion", "subject"),
    [(COMPLETION, (2, 3)), (Completion((7, 9, 11), (5,)), (0,)), (Completion((7,), (5, 6, 8)), (0,))],
)
def test_the_fast_trace_equals_the_hooks_trace(family, completion, subject):
    fast, hooks = (traced(engine(family, executor), completion, subject) for executor in ("fast", "hooks"))
    for kind, values in hooks.restored.items():
        np.testing.assert_allclose(fast.restored[kind], values, rtol=1e-3)


@torch.no_grad()
def test_a_traced_window_equals_one_made_with_torch_hooks():
    model, own = tiny.hf_model("gpt2"), engine("gpt2", "fast")
    assert embedding_sd(own) == pytest.approx(float(model.transformer.wte.weight.std()), rel=1e-3)
    noised = with_noise(own, COMPLETION, (2, 3), 0.6, 3, seed=0)
    clean = {}

    def restore(module, inputs, output):
        output[:, 3] = clean.setdefault(module, output.clone())[:, 3]

    for block in model.transformer.h[1:]:
        block.mlp.register_forward_hook(restore)
    probability(model, COMPLETION)
    model.transformer.wte.register_forward_hook(lambda module, inputs, output: output + noised.noise[1])
    restored = trace(own, noised, 2, window=2).restored["mlp"][1, 3, 2]
    assert restored == pytest.approx(probability(model, COMPLETION), rel=1e-3)


@pytest.mark.parametrize("family", [*FAMILIES, "bigcode"])
def test_the_lens_ends_in_the_models_output(family):
    completions = [COMPLETION, Completion(COMPLETION.prompt[:2], COMPLETION.answer[:1])]
    for completion, read in zip(completions, lens(engine(family), completions), strict=True):
        output = logprobs(plain(family), completion.fed)[list(completion.read)]
        ranks = [
            row.argsort(descending=True).tolist().index(t) + 1 for row, t in zip(output, completion.answer, strict=True)
        ]
        assert read.probability[-1] == pytest.approx(probability(plain(family), completion), rel=1e-3)
        assert (read.rank[-1], read.top[-1]) == (max(ranks), int(output[0].argmax()))


@torch.no_grad()
def test_the_lens_reads_an_early_layer_through_the_final_norm():
    model = plain("llama")
    hidden = model(torch.tensor([COMPLETION.prompt]), output_hidden_states=True).hidden_states[1][0, -1]
    expected = model.lm_head(model.model.norm(hidden)).softmax(-1)[COMPLETION.answer[0]]
    (read,) = lens(engine("llama"), [Completion(COMPLETION.prompt, COMPLETION.answer[:1])])
    assert read.probability[0] == pytest.approx(float(expected), rel=1e-3)
