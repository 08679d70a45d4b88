"""The engine's operations for the evals, against plain Hugging Face models."""

from functools import cache

import numpy as np
import pytest
import torch

from circuiteval.core.errors import InputError
from circuiteval.engine.attribution.direct_effects import NotAdditive, direct_effects
from circuiteval.engine.generation import generate
from circuiteval.engine.scoring import Completion, score
from circuiteval.engine.tracing.lens import lens
from circuiteval.engine.tracing.trace import embedding_sd, trace, with_noise
from tests import tiny
from tests.engine.helpers import engine_for, tokenizer

FAMILIES = (*tiny.FAMILIES, "gemma2", "opt")
TEXTS = ("ba ko li mu na", "te", "pi pa po", "lo ba ke mi nu ta be do", "ka ka")
COMPLETION = Completion(tokenizer().encode("ba ko li mu na"), tokenizer().pieces(" te pi"))
plain = cache(tiny.hf_model)


@cache
def engine(family, executor="hooks"):
    return engine_for(plain(family), executor)


@torch.no_grad()
def logprobs(model, tokens):
    return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def probability(model, completion):
    return float(logprobs(model, completion.fed)[list(completion.read), list(completion.answer)].sum().exp())


def greedy(model, tokens, limit, stops):
    written = ()
    while len(written) < limit and not stops & set(written):
        written += (int(logprobs(model, tokens + written)[-1].argmax()),)
    return written


@pytest.mark.parametrize(
    ("family", "executor"), [*((each, "hooks") for each in FAMILIES), *((each, "fast") for each in tiny.FAMILIES)]
)
def test_batched_replies_equal_one_at_a_time_replies(family, executor):
    model, prompts = tiny.hf_model(family), [tokenizer(bos=False).encode(text) for text in TEXTS]
    stop = greedy(model, prompts[0], 3, set())[-1]
    model.generation_config.update(eos_token_id=[0, stop], do_sample=True, repetition_penalty=5.0, min_new_tokens=9)
    own = engine_for(model, executor, bos=False)
    together = generate(own, prompts, 12)
    assert [each.tokens for each in together] == [greedy(model, tokens, 12, {0, stop}) for tokens in prompts]
    assert [each.tokens for each in together] == [generate(own, [tokens], 12)[0].tokens for tokens in prompts]
    assert len({len(each.tokens) for each in together}) > 1
    assert together[0].finished and together[0].said == together[0].tokens[:-1]
    first = Completion(prompts[0], together[0].tokens)
    assert np.exp(sum(together[0].logprobs)) == pytest.approx(probability(model, first), rel=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_are_those_of_whole_answers(family):
    completions = [Completion(tokenizer().encode(text), COMPLETION.answer) for text in TEXTS]
    groups = [completions, completions[::-1]]
    for group, scores in zip(groups, score(engine(family), groups), strict=True):
        anchor = logprobs(plain(family), group[0].prompt)[-1]
        for completion, each in zip(group, scores, strict=True):
            own = logprobs(plain(family), completion.prompt)[-1]
            assert each.probability == pytest.approx(probability(plain(family), completion), rel=1e-3)
            assert each.kl == pytest.approx(float((anchor.exp() * (anchor - own)).sum()), abs=1e-4)
            assert each.entropy == pytest.approx(float(-(own.exp() * own).sum()), abs=1e-4)
            assert each.top == int(own.argmax())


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


@pytest.mark.parametrize("family", FAMILIES)
def test_direct_effects_sum_to_the_centred_logit(family):
    tokens, targets = COMPLETION.fed, [2, 5]
    effects = direct_effects(engine(family), tokens, targets)
    logits = plain(family)(torch.tensor([tokens])).logits[0].detach()
    if family == "gemma2":
        logits = 3 * torch.atanh(logits / 3)
    expected = [float(logits[i - 1, tokens[i]] - logits[i - 1].mean()) for i in targets]
    np.testing.assert_allclose(effects.heads.sum((1, 2)) + effects.mlps.sum(1) + effects.rest, expected, atol=1e-3)


def test_a_silenced_head_has_no_direct_effect():
    model = tiny.hf_model("llama")
    model.model.layers[1].self_attn.o_proj.weight.data[:, 16:24] = 0
    heads = direct_effects(engine_for(model, "hooks"), COMPLETION.fed, [4]).heads[0]
    assert np.argwhere(heads == 0).tolist() == [[1, 2]]


def test_parts_that_dont_sum_to_the_logit_are_refused():
    own = engine_for(tiny.hf_model("gpt2"), "hooks")
    doubled = [("blocks.1.hook_resid_post", lambda stream, hook: 2 * stream)]
    with own.model.bridge.hooks(fwd_hooks=doubled), pytest.raises(NotAdditive):
        direct_effects(own, COMPLETION.fed, [4])


def test_an_overflow_is_an_error_and_not_a_reply():
    model = tiny.hf_model("gpt2")
    model.transformer.ln_f.weight.data[0] = torch.nan
    with pytest.raises(InputError, match="float32"):
        generate(engine_for(model, "hooks"), [COMPLETION.prompt], 2)
