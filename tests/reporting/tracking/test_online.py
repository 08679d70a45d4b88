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
import wandb
import yaml

from circuiteval import evaluate
from circuiteval.cli.task import Stopped
from circuiteval.core.paths import ROOT
from circuiteval.reporting.publish import tracked
from circuiteval.reporting.tracking.receipt import Receipt
from circuiteval.reporting.tracking.run import FIXED
from circuiteval.results.store import load_result
from tests import command_line, tiny
from tests.engine.helpers import UNFITTED
from tests.reporting.helpers import job, saved, stored
from tests.reporting.tracking.helpers import (
    logged,
    logged_table,
    read_back,
    receipt_of,
    run_files,
    run_ids,
    uploaded_tables,
    with_job,
)
from tests.reporting.tracking.standin import StandIn

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_process_lingers(monkeypatch, tmp_path):
    """W&B's service has a session of its own, and outlives its parent, so it is found by its environment."""
    monkeypatch.setenv("STARTED_BY_TEST", str(tmp_path))
    yield
    processes = psutil.process_iter(["environ", "cmdline"])
    ours = [each.info for each in processes if (each.info["environ"] or {}).get("STARTED_BY_TEST") == str(tmp_path)]
    assert [each["cmdline"] for each in ours if "wandb" in " ".join(each["cmdline"] or ())] == []


@pytest.fixture
def live(monkeypatch):
    monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "1")  # W&B rounds down, and reads 0 as 15 s


@pytest.fixture
def impatient(monkeypatch):
    """The user's own timeouts."""
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "0.3")


def stages():
    """A job's result as it is stored: before any protocol, after FAITH, and at the end."""
    after_faith = replace(stored("faith"), status="running")
    begun = replace(after_faith, verdicts={}, protocols={}, metrics=[], tables={})
    results = [begun, after_faith, stored("faith", "c20")]
    for result in results:
        result.config["wandb"] = {"mode": "auto", "project": None, "entity": None, "text": False}
        with_job(result, sweep=None)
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


def exit_codes(server):
    return [each["exitcode"] for each in server.sent("file_stream") if each.get("complete")]


def process_state():
    loggers = [logging.getLogger(name) for name in (None, "wandb")]
    hooks = [sys.exit, sys.excepthook, wandb.Table.MAX_ROWS, os.getcwd()]
    return dict(os.environ), list(warnings.filters), [(each.level, list(each.handlers)) for each in loggers], hooks


def test_the_url_comes_first_and_each_protocol_as_it_finishes(server, live, tmp_path, capfd, monkeypatch):
    for name, value in {"PROJECT": "theirs", "ENTITY": "team", "NAME": "mine", "TAGS": "a,b"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    begun, after_faith, ended = stages()
    before = process_state()
    with tracked(tmp_path) as track:
        track(begun)
        assert (os.environ, wandb.run) == (before[0], None)
        until_logged(server, "status")
        created = server.sent("UpsertBucket")[0]
        assert capfd.readouterr() == (f"W&B: {server.url}/team/theirs/runs/{created['name']}\n", "")
        track(after_faith)
        until_logged(server, "FAITH/faithfulness")
        assert exit_codes(server) == []
        track(ended)
    assert (capfd.readouterr(), process_state()) == (("", ""), before)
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
        server.hang()
        track(after_faith)
        track(ended)
    warning, command = capsys.readouterr().err.split(" The run is kept offline. Upload it with: ")
    assert "Timed out finishing run" in warning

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
def test_an_outage_at_any_other_time_leaves_the_whole_run_on_disk(
    server, impatient, tmp_path, capsys, monkeypatch, outage, after
):
    """`after` counts the stages before the outage. The tests above and below have the two other cases."""
    if not after:
        monkeypatch.setenv("WANDB_INIT_TIMEOUT", "0.3")
    results = stages()
    with tracked(tmp_path) as track:
        for result in results[:after]:
            track(result)
        outage(server)
        for result in results[after:]:
            track(result)
    (file,) = run_files(tmp_path, "run" if after else "offline-run")
    command = f"wandb sync {'--include-online ' if after else ''}{file.parent}"
    assert capsys.readouterr().err.endswith(f"The run is kept offline. Upload it with: {command}\n")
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


def test_an_exit_ends_the_run_as_failed_and_passes_on(server, tmp_path, capsys):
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


def test_a_stop_signal_waits_for_a_server_that_hangs_only_until_the_timeout(server, impatient, tmp_path, capsys):
    begun, after_faith, _ = stages()
    with pytest.raises(Stopped), tracked(tmp_path) as track:
        track(begun)
        server.hang()
        track(after_faith)
        raise Stopped
    warning = capsys.readouterr().err
    (file,) = run_files(tmp_path, "run")
    assert warning.endswith(f" wandb sync --include-online {file.parent}\n")
    receipt = receipt_of(after_faith, tmp_path)
    assert ({receipt.identity["run_id"]}, receipt.sent) == (run_ids(server), False)
    with_job(after_faith, created="2030-01-01T00:00:00+00:00")  # a rerun in the same folder
    assert receipt_of(after_faith, tmp_path).model_dump() == Receipt(text="none").model_dump()


def test_evaluate_leaves_the_callers_run_alone(server, tiny_model, tmp_path, monkeypatch, capfd, request):
    (tmp_path / "parameters.yaml").write_text("seed:\n  value: 77\n")
    of_agent = {"SWEEP_ID": "s1", "RUN_ID": "callers", "PROJECT": "theirs", "SWEEP_PARAM_PATH": "parameters.yaml"}
    for name, value in (of_agent | {"MODE": "offline"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    request.addfinalizer(wandb.teardown)
    monkeypatch.setattr(sys, "exit", sys.exit)  # W&B replaces these two for good
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    own = wandb.init(dir=tmp_path, settings=wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True))
    session = wandb.setup()
    before = process_state()
    capfd.readouterr()

    settings = {"baseline.sets": 2, "device": "cpu", "wandb.mode": "online", "wandb.project": "ours"}
    rows = command_line.rows_of(tiny.solved_prompts())
    evaluate(tiny_model, ["L0H1"], rows, "faith", settings=settings, output=tmp_path)
    assert (wandb.run, wandb.setup(), process_state()) == (own, session, before)
    assert (session.settings.run_id, session.settings.sweep_id, session.settings.mode) == ("callers", "s1", "offline")
    assert "WARNING" not in capfd.readouterr().err
    own.log({"loss": 1})
    own.finish()
    (file,) = run_files(tmp_path)
    assert [key for key in read_back(file)["summary"] if not key.startswith("_")] == ["loss"]
    created = server.sent("UpsertBucket")[0]
    assert (created["project"], created.get("sweep"), exit_codes(server)) == ("ours", None, [0])
    assert json.loads(created["config"])["seed"]["value"] == 0
    assert "callers" not in run_ids(server)
    with wandb.init(dir=tmp_path, settings={"console": "off", "x_disable_stats": True}) as following:
        assert following.config["seed"] == 77


CALLER = """
import sys, wandb
from pathlib import Path
from circuiteval import load_result
from circuiteval.reporting.publish import tracked

wandb.init(mode="offline", settings={"console": "off", "x_disable_stats": True, "x_disable_meta": True})
with tracked(Path("out")) as track:
    track(load_result("out"))
"""


def test_a_caller_with_a_session_of_its_own_exits_although_the_server_hangs(server, tmp_path):
    result = stages()[-1]
    saved(result, tmp_path / "out")
    server.hang()
    variables = os.environ | {"WANDB_INIT_TIMEOUT": "0.3", "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", CALLER], env=variables, capture_output=True, text=True, timeout=50)
    assert done.returncode == 0, done.stderr
    assert "Upload it with: python -m circuiteval report out --wandb" in done.stderr
    assert {receipt_of(result, tmp_path / "out").identity["run_id"]} >= run_ids(server)


STOPPED = """
from pathlib import Path
from circuiteval import load_result
from circuiteval.reporting.publish import tracked
from circuiteval.reporting.tracking import run

assert run.SECONDS_AFTER_INTERRUPT <= 3 < 50 < run.TIMEOUTS["finish_timeout"]
run.SECONDS_AFTER_INTERRUPT = 0.2
with tracked(Path("out")) as track:
    track(load_result("out"))
    raise KeyboardInterrupt
"""


def test_after_ctrl_c_the_process_exits_long_before_wandbs_own_timeout(server, tmp_path):
    result = stages()[1]
    saved(result, tmp_path / "out")
    server.hanging |= {"file_stream", "upload"}
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    # W&B's service shares the pipes, so this also waits for that to end.
    done = subprocess.run([sys.executable, "-c", STOPPED], env=variables, capture_output=True, text=True, timeout=50)
    warning, *_, last = done.stderr.splitlines()
    assert warning.endswith("Upload it with: python -m circuiteval report out --wandb"), done.stderr
    assert last == "KeyboardInterrupt"
    assert not receipt_of(result, tmp_path / "out").is_uploaded

    server.hanging.clear()
    assert command_line.run("report", "out", "--wandb") == 0
    assert (len(run_ids(server)), exit_codes(server)[-1]) == (1, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.delattr("wandb.sdk.lib.wbauth.authenticate_session"),
        lambda patch: patch.delattr("wandb.Settings.read_system_settings"),
        lambda patch: patch.setitem(FIXED, "x_setting_that_is_gone", True),
    ],
)
def test_a_wandb_that_lacks_a_name_costs_a_warning_and_is_sent_nothing(server, tmp_path, capsys, monkeypatch, change):
    change(monkeypatch)
    logged(stages()[-1], tmp_path)
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("Warning: ") and "W&B failed" in warning
    assert command_line.run("report", tmp_path, "--wandb") == 1
    assert not server.sent("UpsertBucket") and not server.files


AGENT = """
from wandb.cli.cli import cli
from wandb.wandb_agent import Agent

Agent.POLL_INTERVAL = 0.1  # otherwise 5 s
cli()
"""
# Stands in for `python`, so that the job can run in this process, which has imported torch already.
RECORDER = """
import json, os, sys

with open("called.json", "w") as file:
    json.dump([sys.argv[1:], dict(os.environ)], file)
"""


def test_wandb_agent_runs_a_job_of_the_sweep_file(server, tiny_model, tmp_path, monkeypatch):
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
    (python := tmp_path / "python").write_text(f"#!{sys.executable}{RECORDER}")
    python.chmod(0o755)
    command = [sys.executable, "-c", AGENT, "agent", "--count", "1", "lab/circuiteval/s1"]
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    arguments, variables = json.loads(Path("called.json").read_text())
    for name, value in variables.items():
        if name.startswith("WANDB_"):
            monkeypatch.setenv(name, value)
    Path("config-defaults.yaml").write_text("note:\n  value: private\n")
    assert arguments[:2] == ["-m", "circuiteval"]
    assert command_line.run(*arguments[2:]) == 0

    (folder,) = (tmp_path / "outputs").iterdir()
    result = load_result(folder)
    assert (result.status, result.choices["ablation"]) == ("ok", "zero")
    created = server.sent("UpsertBucket")[0]
    assert (created["name"], created["sweep"]) == ("agent1", "s1")
    assert "note" not in json.loads(created["config"])
    assert history(server)[1][sweep["metric"]["name"]] == result.metric("FAITH.normalized").value
