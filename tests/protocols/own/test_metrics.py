"""`evaluate(metrics=...)`."""

import json
import weakref

import numpy as np
import pandas as pd
import pytest
import torch

from circuiteval import InputError, compare, evaluate, load_result
from circuiteval.engine import intervention_runner
from tests import tiny
from tests.protocols.own.helpers import assert_same_figures, logit_difference
from tests.reporting.helpers import page_text

NODES = ["L0H1", "L1H2", "L2H0"]
EDGES = ["input->L0H1.v", "L0H1->M1", "input->M1", "M1->logits", "L0H1->logits"]
OF_FAITH = {run: f"ld_{run}" for run in ("full", "empty", "circuit", "knockout")} | {"normalized": "normalized"}


@pytest.mark.parametrize(
    ("circuit", "ablation", "settings"),
    [
        (NODES, "resample", {"batch_size": 5}),
        (NODES, "mean", {"engine": "hooks"}),
        (NODES, "optimal", {"ablation.steps": 2, "baseline.sets": 1}),
        (EDGES, "counterfactual", {"batch_size": 7}),
        (EDGES, "resample", {"engine": "hooks", "baseline.sets": 1}),
    ],
)
@pytest.mark.slow
def test_a_logit_difference_gives_faiths_figures(judged, circuit, ablation, settings):
    result = judged("faith", circuit, settings, ablation=ablation, metrics={"ld": logit_difference})
    assert result.metric("CUSTOM.ld.circuit").baseline.values
    for ours, theirs in OF_FAITH.items():
        assert_same_figures(result.metric(f"CUSTOM.ld.{ours}"), result.metric(f"FAITH.{theirs}"))
    assert ("custom.fits" in result.tables) == (ablation == "optimal")


@pytest.mark.slow
def test_each_row_comes_with_the_models_own_logits_for_it(judged, rows):
    model = tiny.hf_model("gpt2")
    words = tiny.tokenizer()

    def first_logit(logits, batch):
        for row in batch:
            given = rows[row["row"] - 1]
            assert all(row[key] == given[key] for key in ("prompt", "answer", "wrong", "counterfactual", "template"))
            assert row["prompt_ids"] == list(words.encode(row["prompt"]))
        return logits[:, 0]

    table = judged([], settings={"batch_size": 5}, metrics={"first": first_logit}).tables["custom.prompts"]
    plain = [model(torch.tensor([words.encode(row["prompt"])])).logits[0, -1, 0].item() for row in rows]
    np.testing.assert_allclose(table["first_full"], plain, atol=1e-4)


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.slow
def test_a_rows_own_fields_stay_with_it_when_rows_are_shuffled_dropped_and_drawn(tiny_model, rows, tmp_path, as_file):
    model = tiny.hf_model("gpt2")
    words = tiny.tokenizer()
    given = [row | {"Probe Token": 10 + i} for i, row in enumerate(rows)]
    given[3]["wrong"] = given[3]["answer"]
    prompts = pd.DataFrame(given).sample(frac=1, random_state=0)
    if as_file:
        # On one line, where all rows have the same number.
        (prompts := tmp_path / "prompts.jsonl").write_text(" ".join(map(json.dumps, given)))

    def probe(logits, batch):
        return [each[row["probe_token"]] for each, row in zip(logits, batch, strict=True)]

    settings = {"prompts.on_invalid": "drop", "prompts.n": 15, "baseline.sets": 0, "batch_size": 4}
    result = evaluate(tiny_model, NODES, prompts, [], settings=settings, metrics={"probe": probe})
    table = result.tables["custom.prompts"]
    token_of = {row["prompt"]: row["Probe Token"] for row in given}
    plain = [model(torch.tensor([words.encode(text)])).logits[0, -1, token_of[text]].item() for text in table["prompt"]]
    assert len(plain) == 15
    np.testing.assert_allclose(table["probe_full"], plain, atol=1e-4)


@pytest.mark.slow
def test_a_function_that_spoils_its_arguments_spoils_nothing_else(judged):
    def spoiler(logits, rows):
        scores = torch.stack(logit_difference(logits, rows))
        logits.zero_()
        for row in rows:
            row["answer_ids"][0] = 0
            del row["positions"]["X"]
        rows.clear()
        return scores

    result = judged("faith", metrics={"first": spoiler, "second": logit_difference})
    for name in ("first", "second"):
        assert_same_figures(result.metric(f"CUSTOM.{name}.normalized"), result.metric("FAITH.normalized"))


def sorting(logits, rows):
    rows.sort(key=lambda row: row["row"])
    return logit_difference(logits, rows)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda logits, rows: logits.mean(), "for 8 rows it returned tensor"),
        (lambda logits, rows: logits[:, :1], r"the shape \(8, 1\)"),
        (lambda logits, rows: logits[:1, 0], r"the shape \(1,\)"),
        (lambda logits, rows: None, "it returned None"),
        (lambda logits, rows: ["1"] * len(rows), "one number for each row"),
        (lambda logits, rows: rows[0]["gold"], r"'mine' raised KeyError: 'gold' .in <lambda>, line .* has 'row', "),
        (lambda logits, rows: logits.softmax(0)[:, 0], "another score in another batch"),
        (lambda logits, rows: logits[range(len(rows)), list(range(24))[: len(rows)]], "another score"),
        (sorting, "another score"),
    ],
)
def test_a_wrong_function_is_refused_before_any_protocol_runs(judged, function, words):
    with pytest.raises(InputError, match=words):
        judged("faith", settings={"batch_size": 1}, metrics={"mine": function})


@pytest.mark.slow
def test_a_score_that_isnt_finite_leaves_its_runs_undefined(judged):
    full = {}

    def only_in_full(logits, rows):
        scores = logits[:, 0].tolist()
        same = [abs(full.setdefault(row["row"], x) - x) < 1e-4 for row, x in zip(rows, scores, strict=True)]
        return [x if ok or row["row"] != 3 else -np.inf for x, ok, row in zip(scores, same, rows, strict=True)]

    judged([], metrics={"x": only_in_full})
    result = judged("c20", metrics={"x": only_in_full, "ld": logit_difference})
    assert result.metric("CUSTOM.ld.circuit").value is not None
    for run in ("empty", "circuit", "knockout", "normalized"):
        metric = result.metric(f"CUSTOM.x.{run}")
        assert (metric.value, metric.verdict) == (None, "undefined")
        assert "NaN or an infinity for row 3" in metric.note
    assert "NaN or an infinity for row 3" in " ".join(str(result).split())


def test_the_random_sets_of_a_small_metric_are_not_printed_as_zero(judged):
    result = judged([], metrics={"small": lambda logits, rows: logits[:, 0] * 1e-5})
    assert f"{result.metric('CUSTOM.small.circuit').baseline.mean:.1e}±" in str(result)


@pytest.mark.slow
def test_logits_are_let_go_of_batch_by_batch(judged, monkeypatch):
    given = []
    alive = []

    def watched(logits):
        given.append((weakref.ref(logits), len(logits)))
        alive.append(sum(size for tensor, size in given if tensor() is not None))
        return logits

    monkeypatch.setattr(intervention_runner, "checked", watched)
    monkeypatch.setattr(intervention_runner, "LOGIT_ROWS_AT_ONCE", 8)
    judged("c20", settings={"batch_size": 4, "baseline.sets": 1}, metrics={"ld": logit_difference})
    assert sum(size for _, size in given) > 100
    assert max(alive) <= 12


@pytest.mark.slow
def test_resume_never_reuses_a_function_and_compare_tells_two_apart(judged, tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for", lambda result: [])
    scale = [1]

    def scaled(logits, rows):
        return scale[0] * logits[:, 0]

    first = judged("c20", metrics={"x": scaled}, output=tmp_path)
    scale[0] = 2
    second = judged("c20", settings={"resume": True}, metrics={"x": scaled}, output=tmp_path)
    assert second.protocols["c20"].reused_from
    assert second.metric("CUSTOM.x.full").value == pytest.approx(2 * first.metric("CUSTOM.x.full").value)
    assert load_result(tmp_path).metrics == second.metrics
    assert "CUSTOM.x.normalized" in page_text(tmp_path)
    assert "protocol.custom.code_hash" in compare(first, judged("c20", metrics={"x": logit_difference})).setup
