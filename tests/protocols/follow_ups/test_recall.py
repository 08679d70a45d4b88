"""The trace's patch from an anchor, against plain torch hooks."""

import numpy as np
import pytest
import torch

from circuiteval.protocols.follow_ups.traced import Peak
from circuiteval.reporting.figures import follow_ups
from tests import tiny
from tests.protocols.evals.helpers import facts_it_knows, plain, run_plain, write_rows

pytestmark = pytest.mark.slow

WORDS = tiny.tokenizer()


@torch.no_grad()
def patched(case, layers):
    """The answer's probability, when the MLPs write at each "ko" what they write at the anchor's first."""
    gpt2 = plain("gpt2")
    kept = {}
    subject = WORDS.single_token(" ko")
    anchor, prompt = (torch.tensor([WORDS.encode(case[key])]) for key in ("anchor", "prompt"))

    def hook(mlp, _, output):
        if mlp in kept:
            output[prompt == subject] = kept[mlp]
        kept[mlp] = output[anchor == subject][0] if mlp not in kept else kept[mlp]

    handles = [gpt2.transformer.h[layer].mlp.register_forward_hook(hook) for layer in layers]
    try:
        gpt2(anchor)
        return float(gpt2(prompt).logits[0, -1].softmax(-1)[WORDS.single_token(f" {case['answer']}")])
    finally:
        for handle in handles:
            handle.remove()


def traced(tiny_model, folder, cases, bos=None, **settings):
    given = {"path": write_rows(folder / "cases.jsonl", cases), "draws": 2, "window": 0.67}
    return run_plain(tiny_model, "causal_trace", given | settings, bos)


def test_the_patch_is_that_of_plain_hooks_and_its_verdict_goes_both_ways(tiny_model, tmp_path):
    # Another word before the subject changes what is recalled there; another word after it can't.
    cases = [
        fact | {"anchor": fact["prompt"], "prompt": form.format(fact["prompt"].removeprefix("ba "))}
        for fact in facts_it_knows(6)[2:]
        if fact["prompt"].count("ko") == 1
        for form in ("ba {} li", "mu {}", "li ko pa {}")
    ]
    result = traced(tiny_model, tmp_path, cases, min_recovery=0.05)
    table = result.tables["causal_trace.patches"].query("failed != 'undefined'")
    for row in table.itertuples():
        expected = patched(cases[row.case - 1], range(int(row.first_layer), int(row.last_layer) + 1))
        assert row.patched == pytest.approx(expected, rel=1e-3)
        lost = row.anchor_probability - row.probability
        assert (row.failed == "recall") == (row.right or 0 < 0.05 * lost <= expected - row.probability)
        words = "recall failed:" if row.failed == "recall" else "the phrasing failed"
        assert words in result.protocols["causal_trace"].flagged[row.case - 1].text
    assert set(table["failed"]) == {"recall", "phrasing"}
    after_subject = table[table["case"] % 3 == 1]
    assert set(after_subject["failed"]) == {"phrasing"}
    np.testing.assert_allclose(after_subject["patched"], after_subject["probability"], rtol=1e-4)
    assert result.metric("causal_trace.recall_failed").value == pytest.approx(np.mean(table["failed"] == "recall"))
    # Two draws show no peak, so all the MLPs but the first are copied.
    assert set(zip(table["first_layer"], table["last_layer"], strict=True)) == {(1, 2)}
    case = table["case"].iloc[0]
    prompts = result.tables["causal_trace.prompts"]
    anchor, patch, *_ = follow_ups.traces(result, prompts[prompts["case"] == case])
    assert (anchor.name, patch.case) == (f"trace_{case}_anchor", ("causal_trace", case))
    assert patch.content.axes[0].patches[2].get_width() == table["patched"].iloc[0]


def test_where_the_anchor_has_a_peak_only_its_window_is_copied(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.protocols.follow_ups.traced.peak_of", lambda *_: Peak(2, 1, 0.5, range(1, 2)))
    fact = next(fact for fact in facts_it_knows(6)[2:] if fact["prompt"].count("ko") == 1)
    case = fact | {"anchor": fact["prompt"], "prompt": f"li ko pa {fact['prompt'].removeprefix('ba ')}"}
    (row,) = traced(tiny_model, tmp_path, [case]).tables["causal_trace.patches"].itertuples()
    assert (row.first_layer, row.last_layer) == (1, 1) and row.patched == pytest.approx(patched(case, [1]), rel=1e-3)


def test_nothing_is_copied_into_the_first_token(tiny_model, tmp_path):
    cases = [{"anchor": f"ba ko {word}", "prompt": "ko te li", "subject": "ko"} for word in tiny.WORDS[:3]]
    result = traced(tiny_model, tmp_path, cases, bos=False)
    assert set(result.tables["causal_trace.patches"]["failed"]) == {"undefined"}
    assert any("attention sink" in flag.text for flag in result.protocols["causal_trace"].flagged)


def test_without_an_answer_to_bring_back_there_is_no_verdict(tiny_model, tmp_path):
    (fact,) = facts_it_knows(1)
    cases = [fact | {"anchor": fact["prompt"]}, fact | {"anchor": fact["prompt"], "prompt": "li ko", "answer": "Z"}]
    result = traced(tiny_model, tmp_path, cases, noise=0)
    same, unknown = (flag.text for flag in result.protocols["causal_trace"].flagged)
    assert "nothing to bring back" in same and "the anchor doesn't give the answer" in unknown
    assert result.metric("causal_trace.recall_failed").verdict == "undefined"
    assert result.metrics[0].value is not None
