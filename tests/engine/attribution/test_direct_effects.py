"""Direct logit attribution, against plain Hugging Face models."""

import numpy as np
import pytest
import torch

from circuiteval.engine.attribution.direct_effects import NotAdditive, direct_effects
from tests import tiny
from tests.engine.helpers import engine_for
from tests.engine.plain_models import COMPLETION, FAMILIES, engine, plain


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
