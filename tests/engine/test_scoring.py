"""The scores of whole answers, against plain Hugging Face models."""

import pytest

from circuiteval.engine.scoring import Completion, score
from tests.engine.helpers import tokenizer
from tests.engine.plain_models import COMPLETION, FAMILIES, TEXTS, engine, logprobs, plain, probability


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
