"""Which facts are flagged, and which steps they offer, against the tiny GPT-2 in plain torch."""

import numpy as np
import pytest

from circuiteval import evaluate
from tests import tiny
from tests.protocols.evals.helpers import logprobs_after, model, result_of, write_rows

pytestmark = pytest.mark.usefixtures("no_pictures")

WORDS = tiny.tokenizer()
PROMPT = "word {} other {}"


def said(prompt):
    """The model's greedy answer, if that is one token and a whole word."""
    answer = WORDS.decode(int(logprobs_after(prompt)[-1].argmax()))
    if not (answer[0] == " " and answer[1:].isalpha()):
        return None
    return None if WORDS.decode(int(logprobs_after(prompt + answer)[-1].argmax()))[0].isalnum() else answer[1:]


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


def test_the_lowest_quarter_by_typo_robustness_is_flagged(evals, facts):
    expected = []
    for fact in facts[:12]:
        clean = probability(fact["prompt"], fact["answer"])
        typos = [fact["prompt"].replace(*swap) for swap in (("word", "wrod"), ("other", "ohter"), ("other", "otehr"))]
        expected.append(1 - np.mean([max(0, clean - probability(each, fact["answer"])) for each in typos]) / clean)
    table = evals.tables["boundary.facts"]
    assert (table["known"][12], table["right"][12]) == (True, False)
    np.testing.assert_allclose(table["typo_robustness"], [*expected, np.nan, np.nan], rtol=1e-3)
    assert evals.metric("boundary.typo_robustness").value == pytest.approx(np.mean(expected), rel=1e-3)
    assert evals.tables["boundary.flagged"]["row"].tolist() == (np.argsort(expected)[:3] + 1).tolist()
    assert [flag.kind for flag in evals.protocols["boundary"].flagged] == ["Brittle"] * 3
    assert "Brittle is relative" in caveats(evals)
    assert evals.metric("boundary.flagged").value == pytest.approx((table["robustness"][:13] < 0.45).mean())
    assert evals.metric("boundary.typo_robustness_auroc").n == 12
    assert evals.tables["boundary.fame"]["n_obscure"].tolist()[:2] == [6, 7]


def test_corruptions_can_be_chosen_and_facts_without_a_typo_are_counted(tiny_model, facts, tmp_path):
    rows = [*facts[:4], facts[4] | {"subject": None}]
    result = scan(tiny_model, tmp_path, "boundary", rows, "protocol.corruptions=[drop,typo]", "protocol.flag_share=1")
    damaged, table = result.tables["boundary.prompts"].query("row == 1"), result.tables["boundary.facts"]
    assert damaged["corruption"].tolist() == ["drop", "typo", "typo", "typo"]
    assert table["robustness"][0] == pytest.approx(damaged["robustness"] @ np.array([3, 1, 1, 1]) / 6)
    assert not table["brittle"][4] and "1 of them have no subject" in caveats(result)
    assert "your choice of corruptions" in caveats(result) and "shuffled" not in result.protocols["boundary"].method


def test_where_no_fact_can_take_a_typo_the_flags_say_what_they_go_by(tiny_model, facts, tmp_path):
    rows = [fact | {"subject": None} for fact in facts[:4]]
    result = scan(tiny_model, tmp_path, "boundary", rows, "protocol.flag_below=1")
    assert "needs a `subject`" in result.metric("boundary.typo_robustness").note
    (flag,) = result.protocols["boundary"].flagged
    assert f"Its robustness is {result.tables['boundary.facts']['robustness'].min():.2g}" in flag.text
    assert "the flags go by robustness" in caveats(result)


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


def test_a_subject_at_the_very_first_token_is_pointed_out(tiny_model, tmp_path):
    rows = [{"prompt": f"li {word} te", "subject": word, "paraphrases": [f"{word} mu"]} for word in tiny.WORDS[:4]]
    for bos in (True, False):
        result = scan(tiny_model, tmp_path, "consistency", rows, f"model.bos={bos}", "protocol.flag_breaks=true")
        assert {"very first token" in flag.text for flag in result.protocols["consistency"].flagged} == {not bos}


def test_no_step_needs_facts_that_a_command_cant_give(tiny_model, facts, tmp_path):
    result = evaluate(tiny_model, protocols="consistency", settings={"protocol.facts": facts})
    assert {step.protocol for flag in result.protocols["consistency"].flagged for step in flag.steps} == {
        "causal_trace"
    }
    too_few = scan(tiny_model, tmp_path, "boundary", [fact | {"paraphrases": None} for fact in facts[:9]])
    assert [step.protocol for step in too_few.protocols["boundary"].flagged[0].steps] == ["logit_lens"]


def test_the_lens_flags_only_what_settles_after_the_robust_facts(tiny_model, evals, facts, tmp_path):
    table = evals.tables["logit_lens.prompts"]
    robust = evals.tables["boundary.facts"].nlargest(9, "typo_robustness")["prompt"]
    assert table.loc[table["reference"], "prompt"].tolist() == robust.tolist()
    early, late = (table.loc[each] for each in (table["settles_at"].idxmin(), table["settles_at"].idxmax()))
    assert early["settles_at"] < late["settles_at"]
    kinds = []
    for own, other in ((late, early), (early, late)):
        path = write_rows(tmp_path / "one.jsonl", [fact for fact in facts if fact["prompt"] == other["prompt"]])
        given = [f"protocol.logit_lens.{key}={own[key]}" for key in ("prompt", "answer")]
        given += ["protocol.only=[boundary,logit_lens]", f"protocol.boundary.facts={path}"]
        result = result_of(tmp_path / "run", "+protocol=evals", *model(tiny_model), *given)
        kinds.append((result.protocols["logit_lens"].flagged[0].kind, result.metric("logit_lens.late").value))
    assert kinds == [("Late", 1), (None, 0)]
