"""What is read from a run's logits, against plain formulas."""

import numpy as np
import pytest
import torch

from circuiteval.engine.intervention import FULL, ReadoutLevel
from tests import tiny
from tests.engine.helpers import HEADS, engine, prompt_set, runner_of


@pytest.mark.parametrize("family", tiny.FAMILIES)
@torch.no_grad()
def test_the_full_run_is_the_plain_model(family):
    prompts, plain = prompt_set(lengths=(4, 7)), tiny.hf_model(family)
    (read,) = runner_of(engine(family), prompts, "mean", HEADS).run(
        [FULL], ReadoutLevel.VOCAB | ReadoutLevel.TOKENS | ReadoutLevel.LOGITS
    )
    for i, item in enumerate(prompts.items):
        logits = plain(torch.tensor([item.tokens])).logits[0]
        nll = -logits.log_softmax(-1)[range(len(logits)), [*item.tokens[1:], item.answers[0][0]]]
        np.testing.assert_allclose(read["token_nll"][i, -len(nll) :], nll, atol=1e-4)
        assert np.isnan(read["token_nll"][i, : -len(nll)]).all()
        last = logits[-1]
        want = [last[item.answers[0][0]] - last[item.wrongs[0][0]], -nll[-1], (last - last.mean()).abs().max()]
        np.testing.assert_allclose([read["ld"][i], read["logprob"][i], read["top_logits"][i, 0]], want, atol=1e-4)
    assert not read["kl"].any()
