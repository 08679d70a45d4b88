"""ablation=optimal in a whole run."""

import json
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from circuiteval import evaluate, load_result
from circuiteval.engine.ablations.constants import Fitter
from circuiteval.protocols.framework.fits import FitSpread, _widen_columns
from circuiteval.reporting.prose.methods import methods_of
from tests import tiny
from tests.command_line import rows_of, run, write_prompts

pytestmark = pytest.mark.slow
OPTIMAL = ["ablation=optimal", "ablation.steps=4"]


@pytest.fixture
def unasked(setup):
    return [word for word in setup if not word.startswith("baseline.sets")]


@pytest.fixture(scope="module")
def optimal(tiny_model):
    """Run one protocol from Python, which is quicker than the command line."""
    rows_for = cache(lambda n: rows_of(tiny.solved_prompts(n=n)))

    def judge(protocol, n=24, settings=None, output=None, **fit):
        of_fit = {f"ablation.{key}": value for key, value in ({"steps": 4} | fit).items()}
        settings = of_fit | {"device": "cpu"} | (settings or {})
        circuit = ["L0H1", "L1H2", "L2H0"]
        return evaluate(tiny_model, circuit, rows_for(n), protocol, "optimal", settings=settings, output=output)

    return judge


@pytest.fixture
def fits(monkeypatch):
    made = []
    descend = Fitter._descend
    monkeypatch.setattr(Fitter, "_descend", lambda self, each: made.append((self, each)) or descend(self, each))
    return made


def caveats(result):
    return " ".join(caveat.text for caveat in result.caveats)


def test_all_protocols_share_three_fits_on_half_of_the_rows(unasked, fits):
    only = "protocol.only=[faith,c20,d04,d05,d01,d07,e6b,cm2]"
    assert run("+protocol=all", only, *unasked, *OPTIMAL, "ablation.learning_rate=0.1", "hydra.run.dir=out") == 0
    result = load_result("out")
    assert len(fits) == 3
    fitted = {item.prompt.text for item in fits[0][0].prompts.items}
    assert len(fitted) == len(set(result.tables["faith.prompts"]["prompt"]) - fitted) == 12
    assert [result.verdicts[name] for name in ("patching", "e6b")] == ["undefined"] * 2
    assert "would need a fit for each node" in result.metric("C14.d_prime").note
    assert not any(metric.baseline for metric in result.metrics)
    assert all(text in methods_of(result) for text in ("No baseline of random", "fitted on 12 of the rows"))
    assert sorted(result.tables["faith.fits"]["run"]) == ["circuit-only", "empty", "knockout"]
    assert len(result.tables["faith.fit_losses"]) == 3 * 4
    assert "on 12 other prompts: from their means, by Adam at a rate of 0.1, in 4 steps of 8" in methods_of(result)


@pytest.mark.parametrize(("rate", "caveat"), [(0.02, "still falling"), (50, "held-out KL worse"), (1e-6, None)])
def test_a_fit_that_isnt_done_or_does_harm_gets_a_caveat(optimal, rate, caveat):
    said = caveats(optimal("d06", n=120, steps=2, learning_rate=rate, batch=60))
    assert caveat in said if caveat else "KL" not in said


def test_what_the_parts_of_a_fit_disagree_on_widens_the_intervals(optimal, monkeypatch):
    def result():
        return optimal("d06", learning_rate=0.5)

    wide = result()
    fit = Fitter.fit
    monkeypatch.setattr(FitSpread, "add_to", lambda *_: None)
    fixed = result()
    of_parts = []
    for part in range(2):
        monkeypatch.setattr(Fitter, "fit", lambda *given, i=part: replace(it := fit(*given), constants=it.parts[i]))
        of_parts.append(result().metric("D06.ece_ratio").value)
    before = fixed.metric("D06.ece_ratio")
    after = wide.metric("D06.ece_ratio")
    sd = np.std(of_parts, ddof=1)
    assert after.value == before.value and sd > 0.005
    assert after.ci[1] - after.value == pytest.approx(np.hypot(before.ci[1] - before.value, 1.96 * sd), rel=1e-3)
    assert wide.replicates["D06.ece_ratio"].resampled.std() > fixed.replicates["D06.ece_ratio"].resampled.std()
    assert wide.metric("D06.brier_full") == fixed.metric("D06.brier_full")


def test_a_tables_intervals_widen_row_by_row_in_whatever_order_the_rows_come():
    def table(nodes, values):
        return pd.DataFrame({"node": [*nodes], "x": values}).eval("x_low = x - 0.3").eval("x_high = x + 0.3")

    own = table("ba", [2.0, 1.0])
    _widen_columns(own, [table("ab", [1.0, 1.0]), table("ba", [2.0, 1.0]), table("ab", [1.0, 3.0])])
    assert (own["x_high"] - own["x"]).tolist() == pytest.approx([np.hypot(0.3, 1.96), 0.3], rel=1e-4)


def test_random_sets_get_a_fit_each_when_asked_for(optimal, fits):
    result = optimal("d08", settings={"baseline.sets": 2})
    assert (result.metric("D08.kl_coding_cost").baseline.sets, len(fits)) == (2, 4)


def test_hypotheses_runs_only_the_tests_that_need_no_other_set(optimal, fits):
    assert [gate.value is None for gate in optimal("hypotheses").gates] == [False, False, True, True, True]
    assert len(fits) == 3


def test_a_task_gives_fresh_prompts_to_fit_on_which_no_protocol_scores(unasked, fits, tmp_path):
    templates = [
        {"prompt": start + " {A} {B}", "answer": " {A}", "wrong": " {B}", "difficulty": level}
        for start, level in (("ba", "easy"), ("ko", "hard"))
    ]
    task = {"lists": {"words": tiny.WORDS}, "slots": {"A": "words", "B": "words"}, "templates": templates}
    (tmp_path / "task.yaml").write_text(json.dumps(task))
    own = ["prompts.path=task.yaml", "prompts.n=10", "ablation.prompts=20", "hydra.run.dir=out"]
    assert run("+protocol=all", "protocol.only=[faith,cm2]", *unasked, *OPTIMAL, *own) == 0
    tables = load_result("out").tables
    fitted = {item.prompt.text for item in fits[0][0].prompts.items}
    assert (len(fitted), len(tables["faith.prompts"]), len(tables["cm2.prompts"])) == (20, 10, 128)
    assert fitted.isdisjoint([*tables["faith.prompts"]["prompt"], *tables["cm2.prompts"]["prompt"]])


def test_it_is_never_resumed_under_other_settings(optimal, tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.api.publish", lambda result, folder: None)
    optimal("d06", output=tmp_path / "first")
    changes = {"ablation.steps": 5, "ablation.learning_rate": 0.02, "ablation.batch": 4, "seed": 1, "baseline.sets": 1}
    for key in [*changes, None]:
        folder = shutil.copytree(tmp_path / "first", tmp_path / f"again {key}")
        optimal("d06", output=folder, settings={"resume": True} | ({key: changes[key]} if key else {}))
        result = load_result(folder)
        assert bool(result.protocols["d06"].reused_from) == (key is None), key
        assert "d06.fits" in result.tables


def test_refusals(unasked, tmp_path, no_weights, capsys):
    found = [word for word in unasked if not word.startswith("circuit")]
    assert run("+protocol=discover", *found, *OPTIMAL) == 2
    assert run("+protocol=faith", *unasked, *OPTIMAL, "ablation.prompts=50") == 2
    write_prompts(tmp_path / "prompts.jsonl", tiny.prompts(n=9) * 3)
    assert run("+protocol=faith", *unasked, *OPTIMAL) == 2
    said = " ".join(capsys.readouterr().err.split())
    assert all(text in said for text in ("fits a set to each circuit", "used for fitting", "and there are 9"))
