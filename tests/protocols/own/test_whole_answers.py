"""Users' own functions on answers of several tokens."""

import numpy as np
import pytest
import torch

from circuiteval import InputError, evaluate
from tests import tiny
from tests.protocols.own.helpers import assert_same_figures, logit_difference

pytestmark = pytest.mark.slow

NODES = ["L0H1", "L1H2", "L2H0"]
QUICK = {"baseline.sets": 2, "batch_size": 7}
ROWS = [
    {"prompt": each.text, "counterfactual": each.counterfactual, "answer": each.answer, "wrong": each.wrong}
    for each in tiny.continued_prompts(n=10)
]
TOLD_APART = [row for row in ROWS if len(row["answer"]) == 1]


def whole_ld(logits, rows, answers):
    return [each["answer_logprob"] - each["wrong_logprob"] for each in answers]


def ld_from_tokens(logits, rows, answers):
    def logprob(each, side):
        pairs = zip(each[f"{side}_logits"], each[f"{side}_tokens"], strict=True)
        return torch.stack([own.log_softmax(-1)[range(len(ids)), ids].sum() for own, ids in pairs]).logsumexp(0)

    return [logprob(each, "answer") - logprob(each, "wrong") for each in answers]


def test_a_function_of_the_whole_answers_gives_faiths_figures(tiny_model):
    metrics = {"ld": whole_ld, "again": ld_from_tokens}
    result = evaluate(tiny_model, NODES, ROWS, "faith", settings=QUICK, metrics=metrics)
    for name in metrics:
        for run in ("full", "empty", "circuit", "knockout"):
            assert_same_figures(result.metric(f"CUSTOM.{name}.{run}"), result.metric(f"FAITH.ld_{run}"))
    assert not any("sees only" in caveat.text for caveat in result.caveats)


def test_a_function_of_one_token_gets_the_first_at_which_the_answers_differ_and_says_so(tiny_model):
    def with_a_default(logits, rows, answers="its own"):
        assert answers == "its own"
        return logit_difference(logits, rows)

    given = tiny_model, NODES, TOLD_APART
    own = evaluate(*given, [], "counterfactual", settings=QUICK, metrics={"ld": with_a_default})
    first = evaluate(*given, "faith", "counterfactual", settings=QUICK | {"prompts.scoring": "first_token"})
    for run in ("full", "empty", "circuit", "knockout"):
        np.testing.assert_allclose(
            own.metric(f"CUSTOM.ld.{run}").value, first.metric(f"FAITH.ld_{run}").value, atol=1e-4
        )
    assert sum("'ld' sees only the first token" in caveat.text for caveat in own.caveats) == 1


def test_a_function_of_one_token_is_refused_where_none_tells_the_answers_apart(tiny_model):
    with pytest.raises(InputError, match=r"in rows 3, 8 no one token tells.*`answers`"):
        evaluate(tiny_model, NODES, ROWS, [], settings=QUICK, metrics={"ld": logit_difference})
