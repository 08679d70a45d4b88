"""Against the loopback stand-in. None of this has been run against W&B's own service."""

import json
import logging
import os
import shlex
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import yaml

from circuiteval import evaluate
from circuiteval.cli.stopping import Stopped
from circuiteval.core.paths import ROOT
from circuiteval.reporting.publish import tracked
from circuiteval.reporting.tracking.client import library
from circuiteval.reporting.tracking.note import Note, note_path, read_note, write_note
from circuiteval.results.record import Caveat
from circuiteval.results.store import load_result
from tests import command_line, tiny
from tests.engine.helpers import UNFITTED
from tests.reporting.helpers import HOSTILE, job, logged, logged_table, read_back, run_files, saved, saved_sweep, stored
from tests.reporting.tracking.standin import TOKEN, StandIn


@pytest.fixture(autouse=True)
def no_process_lingers(monkeypatch, tmp_path):
    """W&B's service has a session of its own, and outlives its parent, so it is found by its environment."""
    monkeypatch.setenv("STARTED_BY_TEST", str(tmp_path))
    monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "1")  # W&B rounds down, and reads 0 as 15 s
    yield
    processes = psutil.process_iter(["environ", "cmdline"])
    ours = [each.info for each in processes if (each.info["environ"] or {}).get("STARTED_BY_TEST") == str(tmp_path)]
    assert [each["cmdline"] for each in ours if "wandb" in " ".join(each["cmdline"] or ())] == []


def stages():
    """A job's result as it is stored: before any protocol, after FAITH, and at the end."""
    after_faith = replace(stored("faith"), status="running")
    begun = replace(after_faith, verdicts={}, protocols={}, metrics=[], tables={})
    results = [begun, after_faith, stored("faith", "c20")]
    for result in results:
        result.config["wandb"] = {"mode": "auto", "project": None, "entity": None, "text": False}
        result.provenance["sweep"] = None
    return results


def history(server):
    streams = [each.get("files", {}) for each in server.sent("file_stream")]
    return [json.loads(line) for each in streams for line in each.get("wandb-history.jsonl", {}).get("content", [])]


def until_logged(server, key):
    deadline = time.monotonic() + 60
    while not any(key in step for step in history(server)):
        assert time.monotonic() < deadline, f"{key} never arrived"
        time.sleep(0.02)


def closed_url():
    with StandIn() as gone:
        return gone.url


def run_ids(server):
    return {each["name"] for each in server.sent("UpsertBucket")}


def uploaded_tables(server):
    return [path for path in server.files if path.endswith(".table.json")]


def exit_codes(server):
    return [each["exitcode"] for each in server.sent("file_stream") if each.get("complete")]


def process_state():
    loggers = [logging.getLogger(name) for name in (None, "wandb")]
    return dict(os.environ), list(warnings.filters), [(each.level, list(each.handlers)) for each in loggers]


def already_uploaded(folder, jobs, text="all"):
    for number, result in enumerate(jobs):
        note = Note(identity={"run_id": f"run{number}"}, sent=True, text=text)
        write_note(note, note_path(result, saved(result, folder / str(number))))
    return folder


def test_the_url_comes_first_and_each_protocol_as_it_finishes(server, tmp_path, capfd, monkeypatch):
    for name, value in {"PROJECT": "theirs", "ENTITY": "team", "NAME": "mine", "TAGS": "a,b"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    begun, after_faith, ended = stages()
    with tracked(tmp_path) as track:
        track(begun)
        until_logged(server, "status")
        created = server.sent("UpsertBucket")[0]
        assert capfd.readouterr() == (f"W&B: {server.url}/team/theirs/runs/{created['name']}\n", "")
        track(after_faith)
        until_logged(server, "FAITH/faithfulness")
        assert exit_codes(server) == []
        track(ended)
    assert capfd.readouterr() == ("", "")
    assert (created["displayName"], created["tags"]) == ("mine", ["a", "b"])
    assert json.loads(created["config"])["ablation"]["value"] == ended.choices["ablation"]
    first, second, third, _ = steps = history(server)
    assert (first["status"], third["status"], exit_codes(server)) == ("running", "ok", [0])
    assert second["FAITH/faithfulness"] == ended.metric("FAITH.faithfulness").value
    assert third["verdict/c20"] == ended.verdicts["c20"] and "verdict/faith" not in third
    table = json.loads(server.files[f"/{created['name']}/{second['tables/faith/prompts']['path']}"])
    assert len(table["data"]) == 24
    tables = [key for step in steps for key in step if key.startswith("tables/")]
    assert len(uploaded_tables(server)) == len(set(tables)) == len(tables) > len(ended.tables)


def test_a_server_that_hangs_in_the_middle_holds_nothing_up_and_the_printed_command_sends_the_rest(
    server, impatient, tmp_path, capsys
):
    begun, after_faith, ended = stages()
    with tracked(tmp_path / "a folder") as track:
        track(begun)
        until_logged(server, "status")
        server.hang()
        track(after_faith)
        track(ended)
    warning, command = capsys.readouterr().err.split(" The run is kept offline. Upload it with: ")
    assert "W&B didn't finish in 1 s." in warning

    server.hanging.clear()
    subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, capture_output=True, timeout=60)
    assert history(server)[-2]["C20/corrupt_restore"] == ended.metric("C20.corrupt_restore").value
    assert (len(run_ids(server)), exit_codes(server)) == (1, [0])
    requests = len(server.sent("UpsertBucket"))
    assert command_line.run("report", saved(ended, tmp_path / "a folder"), "--wandb") == 0
    assert len(server.sent("UpsertBucket")) == requests


@pytest.mark.parametrize(
    ("outage", "after"), [(StandIn.hang, 0), (StandIn.refuse, 1), (StandIn.refuse, 3), (StandIn.hang, 3)]
)
def test_an_outage_at_any_other_time_leaves_a_whole_offline_run(server, impatient, tmp_path, capsys, outage, after):
    """`after` counts the stages that arrive. The tests above and below have the two other cases."""
    results = stages()
    with tracked(tmp_path) as track:
        for result in results[:after]:
            track(result)
        if after:
            until_logged(server, "status" if after == 1 else "verdict/c20")
        outage(server)
        for result in results[after:]:
            track(result)
    (file,) = run_files(tmp_path)
    assert capsys.readouterr().err.endswith(f"The run is kept offline. Upload it with: wandb sync {file.parent}\n")
    assert [row["metric"] for row in logged_table(file, "tables/metrics")] == [each.id for each in results[-1].metrics]
    assert len(logged_table(file, "tables/faith/prompts")) == 24
    assert run_ids(server) <= {file.stem.removeprefix("run-")}


def test_a_sweep_waits_for_a_dead_server_once_and_is_uploaded_from_wherever_it_is_moved(
    server, tmp_path, capsys, monkeypatch
):
    with monkeypatch.context() as outage:
        outage.setenv("WANDB_BASE_URL", closed_url())
        outage.setenv("WANDB_INIT_TIMEOUT", "0.2")
        outage.setenv("WANDB_PROJECT", "theirs")
        for number, ablation in enumerate(["mean", "zero"]):
            logged(job(ablation, 0.9), tmp_path / "cluster" / str(number))
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.endswith(f" report {tmp_path / 'cluster'} --wandb")

    folder = (tmp_path / "cluster").rename(tmp_path / "laptop")
    users_own = folder / "0/wandb/offline-run-20260101_000000-own/run-own.wandb"
    ours = run_files(folder)
    users_own.parent.mkdir()
    users_own.write_bytes(ours[0].read_bytes())
    assert command_line.run("report", folder, "--wandb") == 0
    assert run_ids(server) == {file.stem.removeprefix("run-") for file in ours}
    assert {each["project"] for each in server.sent("UpsertBucket")} == {"theirs"}
    assert {each["name"] for each in server.sent("UpsertBucket") if each["groupName"] == "sweep-1"} == run_ids(server)
    assert len(uploaded_tables(server)) == 8
    assert all(file.with_suffix(".wandb.synced").exists() for file in ours)
    assert list(users_own.parent.iterdir()) == [users_own]
    assert not server.sent("createAccessToken")


@pytest.mark.parametrize(
    ("operation", "said"), [("file_stream", "Fatal error while uploading data."), ("upload", "weren't uploaded")]
)
def test_data_that_the_server_refused_doesnt_count_as_uploaded(server, tmp_path, capsys, operation, said):
    server.failing, server.failure = {operation}, 403
    result = job("mean", 0.9)
    assert command_line.run("report", saved(result, tmp_path), "--wandb") == 1
    assert said in capsys.readouterr().err
    assert not server.sent("upsertView")
    assert not read_note(result, tmp_path).uploaded(tmp_path)


def test_an_exit_ends_the_run_as_failed_and_passes_on(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("circuiteval.reporting.tracking.job.INTERRUPTED_PATIENCE", 60)  # for a busy machine
    begun = stages()[0]
    with pytest.raises(SystemExit), tracked(tmp_path) as track:
        track(begun)
        track(replace(begun, status="interrupted"))
        raise SystemExit
    assert ([step.get("status") for step in history(server)[:2]], exit_codes(server)) == (
        ["running", "interrupted"],
        [1],
    )
    assert capsys.readouterr().err == ""


def test_a_stop_signal_doesnt_wait_for_a_server_that_hangs(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("circuiteval.reporting.tracking.job.INTERRUPTED_PATIENCE", 0.2)
    begun, after_faith, _ = stages()
    with pytest.raises(Stopped), tracked(tmp_path) as track:
        track(begun)
        until_logged(server, "status")
        server.hang()
        track(after_faith)
        raise Stopped
    warning = capsys.readouterr().err
    assert "W&B didn't finish in 0 s." in warning
    assert warning.endswith(f" report {tmp_path} --wandb\n")
    assert run_files(tmp_path) == []
    note = read_note(after_faith, tmp_path)
    assert ({note.identity["run_id"]}, note.sent) == (run_ids(server), False)
    after_faith.provenance["created"] = "2030-01-01T00:00:00+00:00"  # a rerun in the same folder
    assert read_note(after_faith, tmp_path) == Note(text="none")


def test_evaluate_leaves_the_callers_run_alone(server, tiny_model, tmp_path, monkeypatch):
    for name, value in {"SWEEP_ID": "s1", "RUN_ID": "callers", "PROJECT": "theirs"}.items():  # as an agent sets them
        monkeypatch.setenv(f"WANDB_{name}", value)
    rows, settings = command_line.rows_of(tiny.solved_prompts()), {"baseline.sets": 2, "device": "cpu"}
    with library() as wandb:
        own = wandb.init(mode="offline", dir=tmp_path, settings=wandb.Settings(console="off", x_disable_stats=True))
        os.environ["WANDB_MODE"] = "offline"
        before, session = process_state(), wandb.setup()
        settings |= {"wandb.mode": "online", "wandb.project": "ours"}
        evaluate(tiny_model, ["L0H1"], rows, "faith", settings=settings, output=tmp_path)
        assert (wandb.run, wandb.setup(), process_state()) == (own, session, before)
        own.log({"loss": 1})
        own.finish()
    (file,) = run_files(tmp_path)
    assert [key for key in read_back(file)["summary"] if not key.startswith("_")] == ["loss"]
    created = server.sent("UpsertBucket")[0]
    assert (created["project"], created.get("sweep"), exit_codes(server)) == ("ours", None, [0])
    assert "callers" not in run_ids(server)


def test_the_report_and_its_share_link(server, tmp_path, capfd):
    jobs = [job("mean", 0.9), job("zero", -0.125)]
    jobs[1].caveats = [Caveat(None, text) for text in HOSTILE]
    assert command_line.run("report", already_uploaded(tmp_path, jobs), "--share", "--text") == 0
    title = "The-circuit-of-L0H1-L1H2-and-L2H0-on-prompts.jsonl-in-tiny-by-ablation"
    printed, url = capfd.readouterr(), f"{server.url}/lab/circuiteval/reports/{title}--v1"
    assert printed.err == ""
    report, notice, link = printed.out.splitlines()[-3:]
    assert (report, link) == (f"W&B Report: {url}", f"Share link: {url}?accessToken={TOKEN}")
    assert "view the whole project lab/circuiteval" in notice
    assert not server.sent("UpsertBucket")

    blocks = json.loads(server.sent("upsertView")[0]["spec"])["blocks"]
    (table,) = [block["content"] for block in blocks if block["type"] == "markdown-block"]
    row = (
        "| FAITH.faithfulness | ≥ 0.8 | pass 0.900 [0.890, 0.910] | fail -0.125 [-0.135, -0.115] | depends on ablation"
    )
    assert row in table.replace("\\", "")
    listed = json.dumps([block for block in blocks if block["type"] == "list"])
    assert all(json.dumps({"text": f"{text} (ablation=zero)"}) in listed for text in HOSTILE)
    (grid,) = [block["metadata"] for block in blocks if block["type"] == "panel-grid"]
    assert all(run_id in json.dumps(grid["runSets"]) for run_id in ("run0", "run1"))
    bars = grid["panelBankSectionConfig"]["panels"][1]["config"]
    assert (bars["metrics"], bars["groupBy"]) == (["FAITH/faithfulness"], "ablation.value")


def test_a_project_that_holds_other_runs_is_shared_only_if_the_user_insists(server, tmp_path, capsys):
    folder = already_uploaded(tmp_path, [job("mean", 0.9), job("zero", 0.5)], "none")
    server.runs = ["run0", "run1", "secret"]
    assert command_line.run("report", folder, "--share") == 2
    said = capsys.readouterr().err
    assert "project lab/circuiteval, which holds other runs, such as “run secret”. Add --anyway" in said
    assert [(each["entity"], each["project"], each["filters"]) for each in server.sent("Runs")] == [
        ("lab", "circuiteval", "{}")
    ]
    assert not server.sent("upsertView") and not server.sent("createAccessToken")
    assert command_line.run("report", folder, "--share", "--anyway") == 0
    server.runs.pop()
    assert command_line.run("report", folder, "--share") == 0
    assert len(server.sent("createAccessToken")) == 2


def test_runs_that_hold_text_arent_shared_unasked(server, tmp_path, capsys):
    assert command_line.run("report", already_uploaded(tmp_path, [job("mean", 0.9)]), "--share") == 2
    assert "holds 1 run of this folder that may have your text" in capsys.readouterr().err
    assert not server.sent("createAccessToken")


def test_nothing_is_shared_where_the_projects_runs_cant_be_listed(server, tmp_path):
    server.failing, server.failure = {"Runs"}, 403
    assert command_line.run("report", already_uploaded(tmp_path, [job("mean", 0.9)], "none"), "--share") == 1
    assert not server.sent("createAccessToken")


def test_bars_never_average_over_a_second_axis_and_markdown_stays_text(server, tmp_path):
    jobs = [job("mean", 0.9, role=HOSTILE[0]), job("zero", 0.5, role="a|$b$")]
    assert command_line.run("report", already_uploaded(tmp_path, jobs), "--wandb", "--text") == 0
    blocks = {block["type"]: block for block in json.loads(server.sent("upsertView")[0]["spec"])["blocks"]}
    assert r"\<script\>alert\(1\)\<\/script\>" in blocks["markdown-block"]["content"]
    assert r"a\|\$b\$" in blocks["markdown-block"]["content"]
    assert not blocks["panel-grid"]["metadata"]["panelBankSectionConfig"]["panels"][1]["config"].get("aggregate")


def test_a_server_error_on_the_report_points_to_the_page(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("wandb.Api._HTTP_TIMEOUT", 2)  # otherwise 19 s
    server.failing.add("upsertView")
    assert command_line.run("report", already_uploaded(tmp_path, [job("mean", 0.9)], "none"), "--share") == 1
    printed = capsys.readouterr()
    assert f"Try again, or use {tmp_path / 'report.html'}" in printed.err
    assert "Share link" not in printed.out
    assert load_result(tmp_path / "0").status == "ok"


def test_without_a_login_it_says_how_and_points_to_the_page(server, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert command_line.run("report", saved_sweep(tmp_path), "--wandb") == 2
    said = capsys.readouterr().err
    assert "wandb login" in said
    assert str(tmp_path / "report.html") in said
    assert server.connections == 0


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
    assert history(server)[1][sweep["metric"]["name"]] == result.metric("FAITH.normalized").value
