"""The arithmetic behind the flags, without a model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from circuiteval.facts.datasets import Fact
from circuiteval.protocols import Findings
from circuiteval.protocols.evals.choices import Choices
from circuiteval.protocols.evals.corruptions import with_typos
from circuiteval.protocols.evals.fame import auroc, report_fame
from circuiteval.stats import Resample
from tests import tiny

WORDS = tiny.tokenizer()


@pytest.mark.parametrize(
    ("prompt", "subject", "typos"),
    [
        (
            "The chemical symbol for gold is",
            "gold",
            ["The cheimcal symbol for gold is", "The chemical sybmol for gold is"],
        ),
        ("A baby lion is called a", "baby lion", ["A baby lion is claled a", "A baby lion is caleld a"]),
        ("Peru's capital has been named", "Peru", ["Peru's caiptal has been named", "Peru's captial has been named"]),
        ("The word for 12345 in French :", "12345", ["The wrod for 12345 in French :"]),
        ("The capital of France is", None, []),
        ("Paris is in", "Paris", []),
    ],
)
def test_a_typo_spares_the_subject_and_the_last_word(prompt, subject, typos):
    assert with_typos(prompt, subject) == typos


def rival(answer, others, *steps, gap=" "):
    """Each step gives some tokens' probabilities, where all others have 1e-6."""
    facts = [Fact("?", each, domain="d") for each in (answer, *others)]
    tokens = WORDS.pieces(gap + answer)
    probabilities = np.full((len(tokens) + 1, WORDS.vocab_size), 1e-6)
    for row, step in zip(probabilities, steps, strict=False):
        row[[WORDS.single_token(text) for text in step]] = list(step.values())
    return Choices(WORDS, facts).rival(facts[0], tokens, np.log(probabilities))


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
    assert list(map(Choices(WORDS, facts).has_rivals, facts)) == [False, False, True, True, False, False, False]


def test_a_domains_answers_are_tokenised_once(monkeypatch):
    facts, calls = [Fact("?", f"{a} {b}", domain="d") for a in tiny.WORDS for b in tiny.WORDS[:5]], []
    words, tokens = tiny.tokenizer(), [WORDS.pieces(f" {fact.answer}") for fact in facts]
    monkeypatch.setattr(words, "pieces", lambda text: calls.append(text) or WORDS.pieces(text))
    choices, logprobs = Choices(words, facts), np.random.default_rng(0).normal(size=(3, words.vocab_size))
    assert sum(choices.rival(fact, own, logprobs) is None for fact, own in zip(facts, tokens, strict=True)) == 1
    assert len(calls) < 4 * len(facts)


def test_auroc_is_scikit_learns_in_every_resample():
    rng = np.random.default_rng(0)
    values, famous, counts = rng.integers(5, size=30) / 4, rng.random(30) < 0.6, rng.integers(4, size=(3, 30))
    expected = [roc_auc_score(famous, values, sample_weight=each) for each in counts]
    np.testing.assert_allclose(auroc(values, famous, Resample(counts)), expected)


def fame_of(fame, known=True):
    findings = Findings("boundary")
    scores = [0.9, 0.4, 0.5, 0.1, 0.2, 1.0]
    facts = pd.DataFrame({"prompt": list("abcdef"), "fame": fame, "score": scores, "known": known})
    report_fame(findings, facts, {"score": "known"})
    return findings


def test_the_auroc_is_over_the_facts_of_the_mean_and_needs_both_kinds():
    findings = fame_of(["famous", "Famous", "obscure", "obscure", "familiar", "obscure"], [*[True] * 5, False])
    assert (findings.get("boundary.score_auroc").value, findings.get("boundary.score_auroc").n) == (0.75, 4)
    assert findings.get("boundary.score_auroc").ci
    assert findings.tables["fame"]["auroc"].tolist() == [0.75, 0.5]
    assert "5 famous and 1 obscure" in fame_of([*["famous"] * 5, "obscure"]).get("boundary.score_auroc").note
    assert fame_of(list("123456")).get("boundary.score_auroc").verdict == "undefined"
    assert not fame_of([""] * 6).metrics
