"""`consistency`, against the tiny GPT-2 in plain torch."""

from itertools import islice

import numpy as np
import pytest

from circuiteval.facts.tokens import LEAD_IN
from tests import tiny
from tests.protocols.evals.helpers import (
    facts_it_knows,
    logprobs_after,
    probability,
    said,
    scan,
)

pytestmark = pytest.mark.slow


def test_a_change_is_another_answer_in_the_lead(evals, facts):
    answers = {fact["answer"] for fact in facts}
    first = [
        [
            max(answers, key=lambda each: probability(text, each)) == f["answer"]
            for text in (f["prompt"], *f["paraphrases"])
        ]
        for f in facts[:13]
    ]
    changed = [row for row, each in enumerate(first[:12], 1) if not all(each)]
    assert 0 < len(changed) < evals.tables["consistency.facts"]["breaks"].sum()
    assert evals.metric("consistency.changes").value == pytest.approx(len(changed) / 12)
    assert evals.metric("consistency.choice").value == pytest.approx(np.mean(list(map(np.mean, first))))
    assert sorted(evals.tables["consistency.flagged"]["row"]) == changed
    assert {flag.kind for flag in evals.protocols["consistency"].flagged} == {"Changes", "Confidently wrong"}
    assert len(evals.tables["consistency.failures"]) == evals.tables["consistency.facts"]["breaks"].sum()


@pytest.mark.parametrize("domain", [lambda fact: None, lambda fact: f"of {fact['answer']}"], ids=["none", "one answer"])
def test_facts_without_a_rival_are_flagged_when_they_break(tiny_model, facts, tmp_path, domain):
    result = scan(tiny_model, tmp_path, "consistency", [fact | {"domain": domain(fact)} for fact in facts[:12]])
    assert "another fact has another answer" in result.metric("consistency.changes").note
    assert result.metric("consistency.choice").verdict == "undefined"
    flags = result.protocols["consistency"].flagged
    assert {(flag.kind, step.protocol) for flag in flags for step in flag.steps} == {("Breaks", "causal_trace")}


def test_a_failure_with_the_subject_at_the_first_token_is_asked_again(tiny_model, tmp_path):
    def said_alone(prompt):
        return said(prompt, bos=False)

    # Each anchor is right, and is what the paraphrase becomes when it is asked again.
    found = (
        {"prompt": LEAD_IN + text, "subject": text[:2], "answer": answer, "paraphrases": [text]}
        for text in (f"{a} {b}" for a in tiny.WORDS for b in tiny.WORDS)
        if (answer := said_alone(LEAD_IN + text)) and answer != said_alone(text)
    )
    rows = list(islice(found, 4))
    others = (f"{rows[3]['subject']} {word}" for word in tiny.WORDS)
    fails = next(text for text in others if rows[3]["answer"] not in (said_alone(text), said_alone(LEAD_IN + text)))
    rows[3]["paraphrases"].append(fails)
    result = scan(tiny_model, tmp_path, "consistency", rows, bos=False, flag_breaks=True)
    assert result.tables["consistency.flagged"]["prompt"].tolist() == [LEAD_IN + fails]
    assert result.metric("consistency.breaks").value == 0.25
    assert result.tables["consistency.phrasings"]["asked_again"][:2].tolist() == ["", rows[0]["prompt"]]

    wrong = [row | {"prompt": row["paraphrases"][0], "paraphrases": None} for row in rows]
    result = scan(tiny_model, tmp_path, "boundary", wrong, bos=False, confidently_wrong=0)
    assert result.metric("boundary.known").value == 0 and not result.protocols["boundary"].flagged


def test_a_kl_is_taken_after_the_space_that_opens_a_number(tiny_model, tmp_path):
    result = scan(tiny_model, tmp_path, "consistency", [{"prompt": "ba ko", "answer": "12", "paraphrases": ["li"]}])
    anchor, other = (logprobs_after(text)[-1] for text in ("ba ko ", "li "))
    kl = float((anchor.exp() * (anchor - other)).sum())
    assert result.tables["consistency.phrasings"]["kl"][1] == pytest.approx(kl, rel=1e-3)


def test_identical_templates_give_consistency_1(tiny_model, tmp_path):
    rows = [fact | {"paraphrases": [fact["prompt"]] * 4} for fact in facts_it_knows(3)]
    result = scan(tiny_model, tmp_path, "consistency", rows)
    assert result.metric("consistency.score").value == 1 and not result.protocols["consistency"].flagged
