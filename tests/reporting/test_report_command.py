import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from circuiteval import compare
from circuiteval.files.writing import LEDGER
from circuiteval.reporting.html import page
from circuiteval.reporting.publish import publish
from circuiteval.results import Flag, ProtocolInfo, Result
from circuiteval.results.metric import Metric, Threshold
from circuiteval.results.setup import Setup
from tests import command_line
from tests.reporting.helpers import (
    HOSTILE,
    VERSION_1,
    VERSION_1_PLOTS,
    job,
    page_text,
    recorded,
    saved,
    saved_sweep,
    stored,
)


@pytest.mark.slow
def test_a_version_1_result_is_reported_without_torch_or_wandb_at_a_terminal_without_unicode(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "run")
    record = json.loads((folder / "result.json").read_text())
    record["caveats"].insert(0, {"protocol": None, "text": "Bogotá"})
    (folder / "result.json").write_text(json.dumps(record))
    program = (
        "import runpy, sys\n"
        "try: runpy.run_module('circuiteval', run_name='__main__')\n"
        "finally: assert not {'torch', 'transformers', 'wandb'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", program, "report", folder]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert f"Report: {folder / 'report.html'}" in done.stdout
    assert "Bogot\\xe1" in done.stdout
    assert "FAITH.faithfulness 0.815 [0.758, 0.872] ≥ 0.8" in page_text(folder)
    assert sorted(file.stem for file in (folder / "figures").iterdir()) == VERSION_1_PLOTS


def test_a_newer_result_is_refused(tmp_path, capsys):
    file = saved_sweep(tmp_path) / "1/result.json"
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"schema_version": 99}))
    assert command_line.run("report", tmp_path) == 2
    refusal = f"{file} has schema_version 99, and this circuiteval reads up to {record['schema_version']}. Upgrade"
    assert refusal in capsys.readouterr().err
    assert not list(tmp_path.rglob("report.html"))


@pytest.mark.slow
@pytest.mark.parametrize("file", ["result.json", "tables/faith.prompts.csv"])
def test_a_damaged_result_is_named_and_skipped(tmp_path, capsys, file, no_pictures):
    damaged = saved_sweep(tmp_path) / "1" / file
    damaged.write_bytes(damaged.read_bytes()[:30])
    assert command_line.run("report", tmp_path) == 0
    named = f"{damaged} is damaged"
    assert named in capsys.readouterr().err
    assert f"A job is left out, and nothing below speaks for it. Skipped: {named}" in page_text(tmp_path)
    assert "0.900" in page_text(tmp_path)
    assert command_line.run("report", tmp_path / "1") == 2
    assert "No result in" in capsys.readouterr().err


def test_a_folder_without_results_is_refused(tmp_path, capsys):
    assert command_line.run("report", tmp_path / "nowhere") == 2
    assert "Give the folder of a run or sweep" in capsys.readouterr().err


@pytest.mark.slow
def test_a_folder_that_takes_no_file_is_refused(tmp_path, capsys):
    ledger = saved(stored("faith"), tmp_path) / LEDGER
    ledger.unlink()
    ledger.mkdir()  # permissions wouldn't stop root
    assert command_line.run("report", tmp_path) == 2
    assert "Can't write in" in capsys.readouterr().err


@pytest.mark.slow
def test_a_sweeps_page_leads_to_the_views_that_went_beside_a_users_files(tmp_path, no_pictures):
    saved_sweep(tmp_path)
    for name in ("1/report.html", "compare.csv"):
        (tmp_path / name).write_text("mine")
    assert command_line.run("report", tmp_path) == 0
    links = re.findall(r'href="\./(.*?)"', (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert links == ["0/report.html", "1/report.circuiteval.html"]
    assert "compare.circuiteval.csv has every metric" in page_text(tmp_path)


@pytest.mark.slow
def test_a_comparison_names_its_own_table_and_has_no_column_for_intervals_that_it_lacks(tmp_path):
    (tmp_path / "compare.csv").write_text("mine")
    compare(job("mean", 0.9), job("zero", 0.5), output=tmp_path)
    written = (tmp_path / "compare.html").read_text(encoding="utf-8")
    assert "across templates" not in written and "compare.circuiteval.csv has the same figures" in written
    assert "<title>Two runs compared: The circuit of L0H1, L1H2 and L2H0 on prompts.jsonl" in written


@pytest.mark.slow
@pytest.mark.parametrize(
    ("result", "said"),
    [
        (Result("invalid", "seed is too large."), "seed is too large. It has no results."),
        (replace(stored("faith"), status="running"), "It was killed, or is still running. Protocols that it didn't"),
    ],
)
def test_an_unfinished_run_says_so_first(tmp_path, capsys, result, said, no_pictures):
    assert command_line.run("report", saved(result, tmp_path)) == 0
    assert f"This run didn't finish. {said}" in page_text(tmp_path)[:300]
    assert "didn't finish" in capsys.readouterr().err
    assert ("Methods" in page_text(tmp_path)) == bool(result.protocols)


@pytest.mark.slow
def test_a_model_eval_has_scores_and_flags_and_no_talk_of_circuits(tmp_path):
    like = stored()
    result = Result(
        "ok",
        choices={"model": "smollm2", "protocol": "boundary", "circuit": None, "ablation": None, "prompts": None},
        verdicts={"boundary": "info"},
        metrics=[Metric("boundary.robustness", 0.625, (0.5, 0.75), 12, protocol="boundary")],
        protocols={"boundary": ProtocolInfo("Knowledge boundary", flagged=[Flag("Paris is brittle.")])},
        config=like.config,
        setup=Setup(replace(like.setup.job, command=None), like.setup.model),
    )
    command_line.run("report", saved(result, tmp_path))
    text = page_text(tmp_path).replace("circuiteval", "")
    assert "boundary.robustness 0.625 [0.500, 0.750] Intervals are 95%. Flags" in text
    assert "Paris is brittle." in text
    assert not [word for word in ("circuit", "ablat", "Verdict", "None", "random", "LD") if word in text]


@pytest.mark.slow
def test_undefined_and_unbounded_gates_show_no_number(tmp_path):
    result = stored("faith")
    result.metrics[:2] = [
        Metric("FAITH.faithfulness", None, None, 24, Threshold(0.8), "undefined", note="No task.", protocol="faith"),
        Metric("FAITH.completeness", None, (2.0, None), 24, Threshold(0.8), "pass", note="No bound.", protocol="faith"),
    ]
    result.verdicts["faith"] = "undefined"
    recorded(result, overrides={"ablation": "zero"})
    command_line.run("report", saved_sweep(tmp_path, [result, job("mean", 0.9)]))
    assert "FAITH.faithfulness - ≥ 0.8 ? undefined No task." in page_text(tmp_path / "0")
    assert "FAITH.completeness unbounded [2, inf]" in page_text(tmp_path / "0")
    assert "FAITH.faithfulness: No task. (ablation=zero)" in page_text(tmp_path)
    assert "unbounded" in (tmp_path / "figures/FAITH.completeness.svg").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_p_value_from_fewer_prompts_says_so(tmp_path, no_pictures):
    result = stored("faith")
    gate = result.metrics[0]
    result.metrics[0] = replace(gate, baselines=(replace(gate.baseline, prompts=8, circuit_value=0.75),))
    command_line.run("report", saved(result, tmp_path))
    assert "(on 8 prompts, where the circuit has 0.750)" in page_text(tmp_path)
    assert "4 sets on a seeded subset of 8" in page_text(tmp_path)


@pytest.mark.slow
def test_the_worst_prompt_is_the_one_that_loses_most(tmp_path, no_pictures):
    result = stored("faith")
    result.tables["faith.prompts"].loc[11, ["prompt", "ld_full", "ld_circuit"]] = ["the worst", 2.0, -9.0]
    result.tables["faith.prompts"].loc[12, ["ld_full", "ld_circuit"]] = [0.001, -1.0]
    command_line.run("report", saved(result, tmp_path))
    assert "LD, circuit alone the worst row 12" in page_text(tmp_path)


@pytest.mark.slow
def test_a_figure_that_fails_is_named_and_costs_no_other(tmp_path, capsys):
    result = stored("c20", "d05")
    del result.tables["c20.nodes"]["role"]
    publish(result, tmp_path)
    assert "A figure couldn't be made (KeyError: 'role')" in capsys.readouterr().err
    assert "A figure couldn't be made" in page_text(tmp_path)
    assert (tmp_path / "figures/nll_profile.svg").is_file()


def test_a_page_that_fails_costs_a_warning(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(page, "makers_for", lambda _: 1 / 0)
    publish(stored("faith"), tmp_path)
    assert "Warning: report.html wasn't written (ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.slow
def test_hostile_text_is_no_formula_in_a_table_and_no_markup_at_the_terminal(
    hostile_run, tmp_path, capsys, no_pictures
):
    for name in ("c20.prompts", "c20.nodes"):
        table = (hostile_run / f"tables/{name}.csv").read_text()
        assert all(text in table for text in HOSTILE)
        assert table.count("=1+1") == table.count("'=1+1")
    jobs = [job("mean", 0.9, role=text) for text in (*HOSTILE, "\x1b[2J")]
    command_line.run("report", saved_sweep(tmp_path, jobs), "--verbose")
    printed = " ".join(capsys.readouterr().out.split())
    assert all(text in printed for text in (*HOSTILE, r"\x1b[2J"))
    assert ",'=1+1," in (tmp_path / "summary.csv").read_text()
