"""Greedy replies, against plain Hugging Face models."""

import numpy as np
import pytest
import torch

from circuiteval.core.errors import InputError
from circuiteval.engine.generation import generate
from circuiteval.engine.scoring import Completion
from tests import tiny
from tests.engine.helpers import engine_for, tokenizer
from tests.engine.plain_models import COMPLETION, FAMILIES, TEXTS, logprobs, probability


def greedy(model, tokens, limit, stops):
    written = ()
    while len(written) < limit and not stops & set(written):
        written += (int(logprobs(model, tokens + written)[-1].argmax()),)
    return written


CASES = [*((each, "hooks") for each in FAMILIES), *((each, "fast") for each in tiny.FAMILIES)]


@pytest.mark.parametrize(
    ("family", "executor"),
    [case if case[0] == "gpt2" else pytest.param(*case, marks=pytest.mark.slow) for case in CASES],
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


def test_an_overflow_is_an_error_and_not_a_reply():
    model = tiny.hf_model("gpt2")
    model.transformer.ln_f.weight.data[0] = torch.nan
    with pytest.raises(InputError, match="float32"):
        generate(engine_for(model, "hooks"), [COMPLETION.prompt], 2)
