"""Which facts are flagged, and which steps they offer, against the tiny GPT-2 in plain torch."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest

from circuiteval import evaluate
from circuiteval.facts.tokens import LEAD_IN
from tests import tiny
from tests.protocols.evals.helpers import facts_it_knows, logprobs_after, model, result_of, write_rows

pytestmark = pytest.mark.usefixtures("no_pictures")

WORDS = tiny.tokenizer()
PROMPT = "word {} other {}"


def said(prompt, bos=True):
    """The model's greedy answer, if that is one token and a whole word."""
    answer = WORDS.decode(int(logprobs_after(prompt, bos)[-1].argmax()))
    if not (answer[0] == " " and answer[1:].isalpha()):
        return None
    return None if WORDS.decode(int(logprobs_after(prompt + answer, bos)[-1].argmax()))[0].isalnum() else answer[1:]


def probability(prompt, answer):
    return float(logprobs_after(prompt)[-1, WORDS.single_token(f" {answer}")].exp())


@pytest.fixture(scope="module")
def facts():
    """Twelve that are right, in one wording; then one that is right under a paraphrase only, and one never."""
    found = []
    for last in tiny.WORDS:
        for subject in (f"{a} {b}" for a in tiny.WORDS[:8] for b in tiny.WORDS[:5]):
            if answer := said(prompt := PROMPT.format(subject, last)):
                paraphrases = [f"li {prompt}", f"mu {prompt}"]
                found.append({"prompt": prompt, "subject": subject, "answer": answer, "paraphrases": paraphrases})
        if len(found) >= 12 and len({fact["answer"] for fact in found[:12]}) > 2:
            break
        found.clear()
    first = found[0]
    known = first | {"prompt": f"word {first['subject']} other x", "paraphrases": [first["prompt"]]}
    unknown = first | {"prompt": f"word {first['subject']} other y", "answer": "Z"}
    fames = ["famous", "obscure"] * 7
    return [
        each | {"domain": "d", "fame": fame} for each, fame in zip([*found[:12], known, unknown], fames, strict=True)
    ]


def scan(tiny_model, folder, name, rows, *more):
    path = write_rows(folder / "facts.jsonl", rows)
    return result_of(folder / "run", f"+protocol={name}", *model(tiny_model), f"protocol.facts={path}", *more)


def caveats(result):
    return " ".join(caveat.text for caveat in result.caveats)


@pytest.fixture(scope="module")
def evals(tiny_model, facts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evals")
    path = write_rows(folder / "facts.jsonl", facts)
    given = [f"protocol.{name}.facts={path}" for name in ("consistency", "boundary")]
    given += ["protocol.only=[consistency,boundary,logit_lens]", "protocol.consistency.confidently_wrong=0"]
    return result_of(folder / "run", "+protocol=evals", *model(tiny_model), *given)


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
    result = scan(tiny_model, tmp_path, "boundary", rows, "protocol.corruptions=[drop,typo]")
    damaged, table = result.tables["boundary.prompts"].query("row == 1"), result.tables["boundary.facts"]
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
    folder = tmp_path_factory.mktemp("mixed")
    path = write_rows(folder / "facts.jsonl", [*typo_facts[0], *typo_facts[1]])
    given = ["protocol.only=[boundary,logit_lens]", f"protocol.boundary.facts={path}"]
    return result_of(folder / "run", "+protocol=evals", *model(tiny_model), *given)


def test_a_fact_is_flagged_where_a_typo_changes_its_greedy_answer(mixed, typo_facts):
    flagged, brittle = mixed.tables["boundary.flagged"], typo_facts[1]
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
    path = write_rows(tmp_path / "facts.jsonl", rows)
    given = [f"protocol.{name}.facts={path}" for name in ("consistency", "boundary")]
    result = result_of(tmp_path, "+protocol=evals", *model(tiny_model), "protocol.only=[consistency,boundary]", *given)
    for name, columns in (("consistency.facts", ["right", "breaks"]), ("boundary.facts", ["confidence", "flagged"])):
        pd.testing.assert_frame_equal(result.tables[name][columns], evals.tables[name][columns][:4], rtol=1e-3)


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


def test_a_flag_offers_its_steps_on_the_users_own_facts(evals):
    path, row = evals.protocols["consistency"].settings["facts"], evals.tables["consistency.flagged"].iloc[0]
    change, *_, wrong = evals.protocols["consistency"].flagged
    trace, discover, edit = change.steps
    case = {f"protocol.{key}": row[key] for key in ("prompt", "subject", "answer")}
    assert trace.overrides == case | {"protocol.anchor": row["anchor"]}
    assert discover.overrides == {"prompts": "facts", "prompts.domain": "d", "prompts.path": path}
    assert (edit.protocol, edit.overrides) == ("edit", case | {"protocol.facts": path})
    assert wrong.steps[-1].overrides["protocol.answer"] == "Z"
    assert [step.protocol for step in evals.protocols["boundary"].flagged[0].steps] == ["logit_lens", "discover"]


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
    result = scan(tiny_model, tmp_path, "consistency", rows, "model.bos=false", "protocol.flag_breaks=true")
    assert result.tables["consistency.flagged"]["prompt"].tolist() == [LEAD_IN + fails]
    assert result.metric("consistency.breaks").value == 0.25
    assert result.tables["consistency.phrasings"]["asked_again"][:2].tolist() == ["", rows[0]["prompt"]]

    wrong = [row | {"prompt": row["paraphrases"][0], "paraphrases": None} for row in rows]
    result = scan(tiny_model, tmp_path, "boundary", wrong, "model.bos=false", "protocol.confidently_wrong=0")
    assert result.metric("boundary.known").value == 0 and not result.protocols["boundary"].flagged


def test_a_kl_is_taken_after_the_space_that_opens_a_number(tiny_model, tmp_path):
    result = scan(tiny_model, tmp_path, "consistency", [{"prompt": "ba ko", "answer": "12", "paraphrases": ["li"]}])
    anchor, other = (logprobs_after(text)[-1] for text in ("ba ko ", "li "))
    kl = float((anchor.exp() * (anchor - other)).sum())
    assert result.tables["consistency.phrasings"]["kl"][1] == pytest.approx(kl, rel=1e-3)


def test_no_step_needs_facts_that_a_command_cant_give(tiny_model, facts, tmp_path):
    result = evaluate(tiny_model, protocols="consistency", settings={"protocol.facts": facts})
    assert {step.protocol for flag in result.protocols["consistency"].flagged for step in flag.steps} == {
        "causal_trace"
    }
    too_few = scan(tiny_model, tmp_path, "boundary", [fact | {"paraphrases": None} for fact in facts[:9]])
    assert [step.protocol for step in too_few.protocols["boundary"].flagged[0].steps] == ["logit_lens"]


def test_the_lens_flags_only_what_settles_after_the_robust_facts(tiny_model, mixed, typo_facts, tmp_path):
    table, facts = mixed.tables["logit_lens.prompts"].query("reference"), typo_facts[0]
    robust = mixed.tables["boundary.facts"].query("not flagged")["prompt"]
    assert sorted(table["prompt"]) == sorted(robust)
    early, late = (table.loc[each] for each in (table["settles_at"].idxmin(), table["settles_at"].idxmax()))
    assert early["settles_at"] < late["settles_at"]
    kinds = []
    for own, other in ((late, early), (early, late)):
        path = write_rows(tmp_path / "one.jsonl", [fact for fact in facts if fact["prompt"] == other["prompt"]])
        given = [f"protocol.logit_lens.{key}={own[key]}" for key in ("prompt", "answer")]
        given += ["protocol.only=[boundary,logit_lens]", f"protocol.boundary.facts={path}"]
        result = result_of(tmp_path / "run", "+protocol=evals", *model(tiny_model), *given)
        kinds.append((result.protocols["logit_lens"].flagged[0].kind, result.metric("logit_lens.late").value))
    assert kinds == [("Late", 1), (None, 0 if late["settles_at"] < tiny.LAYERS - 1 else None)]
