"""Against the loopback stand-in. None of this has been run against W&B's own service."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from circuiteval.core.paths import ROOT
from circuiteval.reporting.publish import publish
from circuiteval.reporting.tracking.offline import write_run
from circuiteval.results.record import Caveat
from circuiteval.results.store import load_result
from tests import command_line
from tests.engine.helpers import UNFITTED
from tests.reporting.helpers import HOSTILE, job, run_files, saved, saved_sweep
from tests.reporting.standin import TOKEN


def published(folder, sweep=None):
    result = job("mean", 0.9)
    result.config["wandb"]["mode"], result.provenance["sweep"] = "auto", sweep
    publish(result, saved(result, folder))
    return result


def uploaded(folder):
    return [file.with_suffix(".wandb.synced").exists() for file in run_files(folder)]


def history(server):
    streams = [each.get("files", {}) for each in server.sent("file_stream")]
    return [json.loads(line) for each in streams for line in each.get("wandb-history.jsonl", {}).get("content", [])]


def test_a_logged_in_user_gets_config_metrics_verdicts_and_tables_online(server, tmp_path, capfd):
    published(tmp_path, "sweep-1")
    created = server.sent("UpsertBucket")[0]
    assert capfd.readouterr() == (f"W&B: {server.url}/lab/circuiteval/runs/{created['name']}\n", "")
    assert (created["groupName"], json.loads(created["config"])["ablation"]["value"]) == ("sweep-1", "mean")
    (logged,) = history(server)
    assert (logged["FAITH/faithfulness"], logged["verdict/faith"]) == (0.9, "pass")
    table = json.loads(server.files[f"/{created['name']}/{logged['tables/faith/prompts']['path']}"])
    assert len(table["data"]) == 24
    assert len(server.sent("CommitArtifact")) == sum(key.startswith("tables/") for key in logged) == 4
    assert uploaded(tmp_path) == [True]


@pytest.mark.parametrize("trouble", ["failing", "hanging", "down"])
def test_a_server_error_or_an_outage_leaves_the_result_and_a_run_to_sync(
    server, impatient, tmp_path, capsys, monkeypatch, trouble
):
    if trouble == "down":
        server.shutdown()
        server.server_close()
    else:
        getattr(server, trouble).add("*")
    started = time.monotonic()
    result = published(tmp_path)
    assert time.monotonic() - started < 20
    (file,) = run_files(tmp_path)
    assert f"The run is kept offline. Upload it with: wandb sync {file.parent}\n" in capsys.readouterr().err
    assert uploaded(tmp_path) == [False]
    assert load_result(tmp_path).metrics == result.metrics
    assert (tmp_path / "report.html").is_file()


def test_data_that_the_server_refused_doesnt_count_as_uploaded(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("WANDB_X_FILE_STREAM_RETRY_MAX", "1")
    monkeypatch.setenv("WANDB_X_FILE_STREAM_RETRY_WAIT_MIN_SECONDS", "0.01")
    server.failing.add("file_stream")
    published(tmp_path)
    assert "The upload to W&B failed: Fatal error while uploading data" in capsys.readouterr().err
    assert uploaded(tmp_path) == [False]


def test_a_sweep_waits_for_an_outage_once_and_is_uploaded_after_it(server, impatient, tmp_path, capsys, monkeypatch):
    server.failing.add("*")
    for number in "01":
        published(tmp_path / number, "sweep-1")
    assert capsys.readouterr().err.count("Warning") == 1
    assert command_line.run("report", tmp_path, "--wandb") == 1
    assert f"wandb sync {' '.join(str(file.parent) for file in run_files(tmp_path))}\n" in capsys.readouterr().err
    assert not server.sent("upsertView")

    time.sleep(1)  # W&B's service outlives a killed upload by a moment, and a last retry would send a run twice
    server.failing.clear()
    monkeypatch.setattr("circuiteval.reporting.tracking.sync.PATIENCE", 60)
    assert command_line.run("report", tmp_path, "--wandb") == 0
    assert uploaded(tmp_path) == [True, True]
    assert len(history(server)) == 2
    assert not server.sent("createAccessToken")


def test_a_run_that_was_moved_is_uploaded_with_its_tables(server, tmp_path):
    result = job("mean", 0.9)
    run = write_run(result, saved(result, tmp_path / "cluster"))
    assert command_line.run("report", (tmp_path / "cluster").rename(tmp_path / "laptop"), "--wandb") == 0
    assert server.sent("UpsertBucket")[0]["name"] == run.id
    assert len(server.sent("CommitArtifact")) == 4
    assert uploaded(tmp_path) == [True]


def test_the_report_and_its_share_link(server, tmp_path, capfd):
    jobs = [job("mean", 0.9), job("zero", -0.125)]
    jobs[1].caveats = [Caveat(None, text) for text in HOSTILE]
    assert command_line.run("report", saved_sweep(tmp_path, jobs), "--wandb", "--share") == 0
    title = "The-circuit-of-L0H1-L1H2-and-L2H0-on-prompts.jsonl-in-tiny-by-ablation"
    printed, url = capfd.readouterr(), f"{server.url}/lab/circuiteval/reports/{title}--v1"
    assert printed.err == ""
    report, notice, link = printed.out.splitlines()[-3:]
    assert (report, link) == (f"W&B Report: {url}", f"Share link: {url}?accessToken={TOKEN}")
    assert "view the whole project lab/circuiteval" in notice
    operations = [name for name, _ in server.requests]
    assert "UpsertBucket" not in operations[operations.index("upsertView") :]

    blocks = json.loads(server.sent("upsertView")[0]["spec"])["blocks"]
    (table,) = [block["content"] for block in blocks if block["type"] == "markdown-block"]
    row = (
        "| FAITH.faithfulness | ≥ 0.8 | pass 0.900 [0.890, 0.910] | fail -0.125 [-0.135, -0.115] | depends on ablation"
    )
    assert row in table.replace("\\", "")
    listed = json.dumps([block for block in blocks if block["type"] == "list"])
    assert all(json.dumps({"text": f"{text} (ablation=zero)"}) in listed for text in HOSTILE)
    (grid,) = [block["metadata"] for block in blocks if block["type"] == "panel-grid"]
    assert all(file.stem.removeprefix("run-") in json.dumps(grid["runSets"]) for file in run_files(tmp_path))
    bars = grid["panelBankSectionConfig"]["panels"][1]["config"]
    assert (bars["metrics"], bars["groupBy"]) == (["FAITH/faithfulness"], "ablation.value")


def test_bars_never_average_over_a_second_axis_and_markdown_stays_text(server, tmp_path):
    jobs = [job("mean", 0.9, role=HOSTILE[0]), job("zero", 0.5, role="a|$b$")]
    assert command_line.run("report", saved_sweep(tmp_path, jobs), "--wandb") == 0
    blocks = {block["type"]: block for block in json.loads(server.sent("upsertView")[0]["spec"])["blocks"]}
    assert r"\<script\>alert\(1\)\<\/script\>" in blocks["markdown-block"]["content"]
    assert r"a\|\$b\$" in blocks["markdown-block"]["content"]
    assert not blocks["panel-grid"]["metadata"]["panelBankSectionConfig"]["panels"][1]["config"].get("aggregate")


def test_a_server_error_on_the_report_points_to_the_page(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("wandb.Api._HTTP_TIMEOUT", 2)  # otherwise 19 s
    server.failing.add("upsertView")
    assert command_line.run("report", saved(job("mean", 0.9), tmp_path), "--share") == 1
    printed = capsys.readouterr()
    assert f"Try again, or use {tmp_path / 'report.html'}" in printed.err
    assert "Share link" not in printed.out
    assert load_result(tmp_path).status == "ok"


def test_without_a_login_it_says_how_and_points_to_the_page(server, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert command_line.run("report", saved_sweep(tmp_path), "--wandb") == 2
    said = capsys.readouterr().err
    assert "wandb login" in said
    assert str(tmp_path / "report.html") in said
    assert server.requests == []


def test_wandb_agent_runs_a_job_of_the_sweep_file(server, tiny_model, tmp_path):
    server.sweep = (ROOT / "sweeps/wandb/agent.yaml").read_text()
    sweep = yaml.safe_load(server.sweep)
    assert sweep["parameters"]["ablation"]["values"] == list(UNFITTED)
    chosen = {"protocol": sweep["parameters"]["protocol"]["values"][0], "ablation": "zero"}
    small = dict(
        word.split("=", 1) for word in command_line.setup(tiny_model, tmp_path) if not word.startswith("wandb")
    )
    args = {key: {"value": value} for key, value in (small | chosen).items()}
    server.commands = [{"type": "run", "run_id": "agent1", "program": sweep["program"], "args": args}]
    # The agent calls whichever `python` comes first.
    paths = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "wandb", "agent", "--count", "1", "lab/circuiteval/s1"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr

    (folder,) = (tmp_path / "outputs").iterdir()
    result = load_result(folder)
    assert (result.status, result.choices["ablation"]) == ("ok", "zero")
    created = server.sent("UpsertBucket")[0]
    assert (created["name"], created["sweep"]) == ("agent1", "s1")
    assert history(server)[0][sweep["metric"]["name"]] == result.metric("FAITH.faithfulness").value
