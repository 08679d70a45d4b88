import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import wandb

from circuiteval.reporting.tracking.job import JobRun
from circuiteval.results.store import load_result
from tests import command_line, tiny
from tests.reporting.helpers import HOSTILE, job, page_text, stored
from tests.reporting.tracking.helpers import (
    logged,
    logged_table,
    read_back,
    receipt_of,
    run_files,
    write_settings,
)


@pytest.mark.slow
def test_after_wandb_offline_a_sweep_and_its_report_send_nothing(server, tiny_model, tmp_path, capfd, monkeypatch):
    subprocess.run([sys.executable, "-m", "wandb", "offline"], check=True, capture_output=True)
    monkeypatch.setenv("WANDB_RUN_ID", "shared")
    setup = [*command_line.setup(tiny_model, tmp_path), "wandb.mode=auto"]
    folder = tmp_path / "sweep"
    prompts = [replace(prompt, template=f"frame {i % 6}") for i, prompt in enumerate(tiny.solved_prompts())]
    command_line.write_prompts(tmp_path / "prompts.jsonl", prompts)
    close = JobRun.close
    had_page = []

    def watched_close(run, interrupted):
        had_page.append((run.folder / "report.html").is_file())
        close(run, interrupted)

    monkeypatch.setattr(JobRun, "close", watched_close)
    swept = ["-m", "+protocol=faith", "ablation=mean,zero", "hydra.job.chdir=true"]
    assert command_line.run(*swept, *setup, f"hydra.sweep.dir={folder}") == 0
    assert had_page == [True, True]  # No one waits for W&B to see a result.
    printed = capfd.readouterr()
    assert "wandb:" not in printed.out + printed.err
    assert "Warning" not in printed.err
    for directory in (tmp_path, folder):
        monkeypatch.chdir(directory)
        assert command_line.run("report", folder, "--wandb") == 2
        assert f"W&B is offline in {tmp_path}, so nothing was uploaded" in capfd.readouterr().err
    assert server.connections == 0

    files = run_files(tmp_path)
    assert [file.relative_to(folder).parts[0] for file in files] == ["0", "1"]
    assert files[0].name != files[1].name
    assert len(list(folder.rglob("report.html"))) == 3
    assert "Verdicts by ablation" in page_text(folder)
    result = load_result(folder / "1")
    run = read_back(files[1])
    assert all(result.setup.job.sweep.encode() in file.read_bytes() for file in files)
    gate = result.metric("FAITH.normalized")
    summary = run["summary"]
    assert (run["config"]["ablation"], run["config"]["provenance"]["device"]) == ("zero", "cpu")
    assert (summary["FAITH/normalized"], summary["FAITH/normalized/ci_low"]) == (gate.value, gate.ci[0])
    assert tuple(summary[f"FAITH/normalized/ci_templates_{end}"] for end in ("low", "high")) == gate.ci_templates
    assert summary["FAITH/normalized/informative"] is gate.informative
    assert (summary["verdict/faith"], summary["status"]) == (result.verdicts["faith"], "ok")
    assert [summary[f"claim/{claim.name}"] for claim in result.claims] == [claim.outcome for claim in result.claims]
    assert len(result.claims) == 5
    rows = logged_table(files[1], "tables/faith/prompts")
    assert [row["ld_circuit"] for row in rows] == result.tables["faith.prompts"]["ld_circuit"].tolist()


@pytest.mark.slow
def test_a_sweep_from_python_doesnt_put_its_jobs_into_an_agents_one_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "s1")
    monkeypatch.setenv("WANDB_RUN_ID", "agents")
    monkeypatch.setenv("WANDB_DIR", str(tmp_path / "scratch"))
    result = logged(job("mean", 0.9), tmp_path / "out", "offline")
    (file,) = run_files(tmp_path / "scratch")
    identity = receipt_of(result, tmp_path / "out").identity
    assert file.stem == f"run-{identity['run_id']}" != "run-agents"
    assert "sweep_id" not in identity


@pytest.mark.slow
def test_hostile_text_reaches_wandb_as_it_is(hostile_run, tmp_path):
    logged(load_result(hostile_run), tmp_path, "offline", text=True)
    (file,) = run_files(tmp_path)
    assert {row["role"] for row in logged_table(file, "tables/c20/nodes")} == set(HOSTILE)
    assert {row["template"] for row in logged_table(file, "tables/c20/prompts")} == set(HOSTILE)


@pytest.mark.slow
def test_without_a_login_the_run_is_kept_whole_and_undefined_values_stay_so(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("WANDB_DATA_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    result = stored()
    result.metrics[0] = replace(result.metrics[0], value=None, ci=None, verdict="undefined", note="No task.")
    result.tables["faith.prompts"].loc[0, "faithfulness"] = np.nan
    result.tables["faith.rows"] = pd.DataFrame({"row": range(10_001)})
    logged(result, tmp_path, "online")
    assert "You aren't logged in to W&B. Run `wandb login`" in capsys.readouterr().err
    (file,) = run_files(tmp_path)
    summary = read_back(file)["summary"]
    assert "FAITH/faithfulness" not in summary
    assert summary["FAITH/faithfulness/verdict"] == "undefined"
    assert logged_table(file, "tables/metrics")[0]["value"] is None
    assert logged_table(file, "tables/faith/prompts")[0]["faithfulness"] is None
    assert len(logged_table(file, "tables/faith/rows")) == 10_001
    assert not (tmp_path / "home").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("in_file", "said"), [("disabled", ""), ("ofline", "is 'ofline'. Run `wandb online`")])
def test_disabled_or_a_mistyped_mode_leaves_no_run_and_sends_nothing(server, tmp_path, capsys, in_file, said):
    write_settings(tmp_path / "wandb", f"mode = {in_file}")
    logged(job("mean", 0.9), tmp_path / "out")
    warned = capsys.readouterr().err
    assert (said in warned, bool(warned)) == (True, bool(said))
    assert not (tmp_path / "out" / "wandb").exists()
    assert command_line.run("report", tmp_path / "out", "--wandb") == 2
    assert server.connections == 0


@pytest.mark.slow
def test_a_table_past_wandbs_limit_is_cut_there_and_both_the_user_and_the_run_are_told(tmp_path, capsys):
    limit = wandb.Table.MAX_ARTIFACT_ROWS
    result = stored()
    result.tables["faith.rows"] = pd.DataFrame({"row": range(limit + 7)})
    logged(result, tmp_path, "offline")
    (file,) = run_files(tmp_path)
    assert [row["row"] for row in logged_table(file, "tables/faith/rows")] == list(range(limit))
    summary = read_back(file)["summary"]
    assert {key: value for key, value in summary.items() if "left_out" in key} == {"rows_left_out/faith/rows": 7}
    warned = " ".join(capsys.readouterr().err.split())
    assert warned.count("first 200,000 of the 200,007 rows of the table faith.rows") == 1
    assert len(load_result(tmp_path).tables["faith.rows"]) == limit + 7
