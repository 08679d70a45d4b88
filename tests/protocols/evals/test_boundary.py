"""`boundary`, against the tiny GPT-2 in plain torch."""

import numpy as np
import pandas as pd
import pytest

from tests import tiny
from tests.protocols.evals.helpers import (
    caveats,
    facts_it_knows,
    probability,
    said,
    scan,
)

pytestmark = pytest.mark.slow


def test_typo_robustness_is_the_share_of_the_probability_that_is_kept(evals, facts):
    expected = []
    for fact in facts[:12]:
        clean = probability(fact["prompt"], fact["answer"])
        typos = [fact["prompt"].replace(*swap) for swap in (("word", "wrod"), ("other", "ohter"), ("other", "otehr"))]
        expected.append(1 - np.mean([max(0, clean - probability(each, fact["answer"])) for each in typos]) / clean)
    table = evals.tables["boundary.facts"]
    assert (table["known"][12], table["right"][12]) == (True, False)
    np.testing.assert_allclose(table["typo_robustness"], [*expected, np.nan, np.nan], rtol=1e-3)
    assert evals.metric("boundary.typo_robustness").value == pytest.approx(np.mean(expected), rel=1e-3)
    assert evals.metric("boundary.low_robustness").value == pytest.approx((table["robustness"][:13] < 0.45).mean())
    assert evals.metric("boundary.typo_robustness_auroc").n == 12
    assert evals.tables["boundary.fame"]["n_obscure"].tolist()[:2] == [6, 7]


def test_corruptions_can_be_chosen_and_facts_without_a_typo_are_counted(tiny_model, facts, tmp_path):
    rows = [*facts[:4], facts[4] | {"subject": None}]
    result = scan(tiny_model, tmp_path, "boundary", rows, corruptions=["drop", "typo"])
    damaged = result.tables["boundary.prompts"].query("row == 1")
    table = result.tables["boundary.facts"]
    assert damaged["corruption"].tolist() == ["drop", "typo", "typo", "typo"]
    assert table["robustness"][0] == pytest.approx(damaged["robustness"] @ np.array([3, 1, 1, 1]) / 6)
    assert not table["brittle"][4] and "1 of them have no subject" in caveats(result)
    assert "your choice of corruptions" in caveats(result) and "shuffled" not in result.protocols["boundary"].method


@pytest.fixture(scope="module")
def typo_facts():
    """Those whose answer outlasts their one typo, and those whose answer doesn't."""
    facts = facts_it_knows(8, "word ") + facts_it_knows(2, "word " + "li mu " * 12)  # a distant typo does less
    firm = [fact for fact in facts if said(fact["prompt"].replace("word", "wrod")) == fact["answer"]]
    assert 2 <= len(firm) <= 8
    return firm, [fact for fact in facts if fact not in firm]


@pytest.fixture(scope="module")
def mixed(tiny_model, typo_facts, tmp_path_factory):
    return scan(
        tiny_model, tmp_path_factory.mktemp("mixed"), ["boundary", "logit_lens"], [*typo_facts[0], *typo_facts[1]]
    )


def test_a_fact_is_flagged_where_a_typo_changes_its_greedy_answer(mixed, typo_facts):
    flagged = mixed.tables["boundary.flagged"]
    brittle = typo_facts[1]
    assert sorted(flagged["prompt"]) == sorted(fact["prompt"] for fact in brittle)
    assert flagged.query("not mentions_answer")["typo_robustness"].is_monotonic_increasing
    assert [flag.kind for flag in mixed.protocols["boundary"].flagged] == ["Brittle"] * len(brittle)
    assert mixed.metric("boundary.flagged").value == pytest.approx(len(brittle) / 10)


def test_without_a_typo_that_changes_an_answer_nothing_is_flagged(tiny_model, facts, typo_facts, tmp_path):
    result = scan(tiny_model, tmp_path, "boundary", typo_facts[0])
    assert result.metric("boundary.flagged").value == 0 and not result.protocols["boundary"].flagged
    result = scan(tiny_model, tmp_path, "boundary", [fact | {"subject": None} for fact in facts[:4]])
    assert "needs a `subject`" in result.metric("boundary.flagged").note and not result.protocols["boundary"].flagged


def test_the_name_that_the_model_gives_is_right_and_is_the_one_scored(tiny_model, evals, facts, tmp_path):
    rows = [fact | {"answer": f"Z{fact['answer']}", "aliases": [fact["answer"]]} for fact in facts[:4]]
    result = scan(tiny_model, tmp_path, ["consistency", "boundary"], rows)
    for name, columns in (("consistency.facts", ["right", "breaks"]), ("boundary.facts", ["confidence", "flagged"])):
        pd.testing.assert_frame_equal(result.tables[name][columns], evals.tables[name][columns][:4], rtol=1e-3)


def test_the_lens_flags_only_what_settles_after_the_robust_facts(tiny_model, mixed, typo_facts, tmp_path):
    table = mixed.tables["logit_lens.prompts"].query("reference")
    facts = typo_facts[0]
    robust = mixed.tables["boundary.facts"].query("not flagged")["prompt"]
    assert sorted(table["prompt"]) == sorted(robust)
    early, late = (table.loc[each] for each in (table["settles_at"].idxmin(), table["settles_at"].idxmax()))
    assert early["settles_at"] < late["settles_at"]
    kinds = []
    for own, other in ((late, early), (early, late)):
        rows = [fact for fact in facts if fact["prompt"] == other["prompt"]]
        case = {f"logit_lens.{key}": own[key] for key in ("prompt", "answer")}
        result = scan(tiny_model, tmp_path, ["boundary", "logit_lens"], rows, **case)
        kinds.append((result.protocols["logit_lens"].flagged[0].kind, result.metric("logit_lens.late").value))
    assert kinds == [("Late", 1), (None, 0 if late["settles_at"] < tiny.LAYERS - 1 else None)]
