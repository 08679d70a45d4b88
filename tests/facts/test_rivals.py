"""Ranking a fact's answer against the others of its domain."""

import numpy as np
import pytest

from circuiteval.facts.matching import RivalFinder
from circuiteval.facts.records import Fact
from tests import tiny

WORDS = tiny.tokenizer()


def rival(answer, others, *steps, gap=" "):
    """Each step gives some tokens' probabilities, where all others have 1e-6."""
    facts = [Fact("?", each, domain="d") for each in (answer, *others)]
    tokens = WORDS.pieces(gap + answer)
    probabilities = np.full((len(tokens) + 1, WORDS.vocab_size), 1e-6)
    for row, step in zip(probabilities, steps, strict=False):
        row[[WORDS.single_token(text) for text in step]] = list(step.values())
    return RivalFinder(WORDS, facts).rival(facts[0], tokens, np.log(probabilities))


def test_only_an_answer_of_the_domain_can_outrank():
    assert rival("ba", ["ko", "li"], {" mu": 0.9, " ba": 0.05, " ko": 0.04}) is None
    found = rival("ba", ["ko mu", "li"], {" ba": 0.1, " ko": 0.3, " li": 0.2})
    assert (found.answer, found.start) == ("ko mu", "ko")
    assert (found.probability, found.own_probability) == pytest.approx((0.3, 0.1))
    assert rival("ba", ["ko"], {"ba": 0.1, "ko": 0.3}, gap="").answer == "ko"


def test_answers_that_begin_alike_are_compared_where_they_part():
    assert rival("ba ko", ["ba li"], {" ba": 0.5}, {" ko": 0.6, " li": 0.3}) is None
    found = rival("ba ko", ["ba li", "mu li"], {" ba": 0.5}, {" ko": 0.3, " li": 0.6})
    assert (found.answer, found.probability, found.own_probability) == (
        "ba li",
        pytest.approx(0.3),
        pytest.approx(0.15),
    )


@pytest.mark.parametrize(
    ("answer", "other", "after", "outranked"),
    [
        ("ba", "ba ko", {" ko": 0.6, ".": 0.3}, True),
        ("ba", "ba ko", {" ko": 0.3, ".": 0.6}, False),
        ("ba ko", "ba", {" ko": 0.3, ".": 0.6}, True),
        ("ba ko", "ba", {" ko": 0.6, ".": 0.3}, False),
        ("ba ko", "ba", {"x": 0.6, " ko": 0.3, ".": 0.1}, False),  # "bax" isn't "ba"
    ],
)
def test_an_answer_that_begins_another_has_to_end(answer, other, after, outranked):
    found = rival(answer, [other], {" ba": 0.9}, after)
    assert (found and found.answer) == (other if outranked else None)


def test_a_fact_needs_a_domain_with_another_answer():
    assert rival("ba", ["Ba", "ko"], {" B": 0.9, " ba": 0.05}) is None
    given = [("ba", "one"), ("BA", "one"), ("ba", "two"), ("ko", "two"), (None, "two")]
    facts = [*(Fact("?", answer, domain=domain) for answer, domain in given), Fact("?", "ba"), Fact("?", "ko")]
    assert list(map(RivalFinder(WORDS, facts).has_rivals, facts)) == [False, False, True, True, False, False, False]


def test_a_domains_answers_are_tokenised_once(monkeypatch):
    facts = [Fact("?", f"{a} {b}", domain="d") for a in tiny.WORDS for b in tiny.WORDS[:5]]
    calls = []
    words = tiny.tokenizer()
    tokens = [WORDS.pieces(f" {fact.answer}") for fact in facts]
    monkeypatch.setattr(words, "pieces", lambda text: calls.append(text) or WORDS.pieces(text))
    choices = RivalFinder(words, facts)
    logprobs = np.random.default_rng(0).normal(size=(3, words.vocab_size))
    assert sum(choices.rival(fact, own, logprobs) is None for fact, own in zip(facts, tokens, strict=True)) == 1
    assert len(calls) < 4 * len(facts)


@pytest.mark.parametrize(("alias", "outranked"), [(0.5, False), (0.2, True)])
def test_a_rival_has_to_outrank_the_aliases_too(alias, outranked):
    facts = [Fact("?", "ba", domain="d", aliases=("li",)), Fact("?", "ko", domain="d"), Fact("?", "li", domain="d")]
    probabilities = np.full((2, WORDS.vocab_size), 1e-6)
    probabilities[0, list(map(WORDS.single_token, (" ba", " ko", " li")))] = 0.1, 0.3, alias
    rival = RivalFinder(WORDS, facts).rival(facts[0], WORDS.pieces(" ba"), np.log(probabilities))
    assert (rival and rival.answer) == ("ko" if outranked else None)
