"""`report --wandb`, against the loopback stand-in. None of this has been run against W&B's own service."""

import json
import shutil

import pytest

from circuiteval.core import digest
from circuiteval.reporting.tracking.receipt import Receipt, receipt_path
from circuiteval.results.record import Caveat
from circuiteval.results.store import load_result
from tests import command_line
from tests.reporting.helpers import HOSTILE, VERSION_1, job, saved, saved_sweep
from tests.reporting.tracking.helpers import receipt_of
from tests.reporting.tracking.standin import TOKEN

pytestmark = pytest.mark.slow


def already_uploaded(folder, jobs, text="all"):
    for number, result in enumerate(jobs):
        path = receipt_path(result, saved(result, folder / str(number)))
        Receipt(path=path, identity={"run_id": f"run{number}"}, sent=True, text=text).save()
    return folder


@pytest.mark.parametrize("operation", ["file_stream", "upload"])
def test_data_that_the_server_refused_doesnt_count_as_uploaded(server, tmp_path, capsys, operation):
    server.failing.add(operation)
    server.failure = 403
    result = job("mean", 0.9)
    assert command_line.run("report", saved(result, tmp_path), "--wandb") == 1
    assert "W&B refused some of the run" in capsys.readouterr().err
    assert not server.sent("upsertView")
    assert not receipt_of(result, tmp_path).is_uploaded


def test_the_report_and_its_share_link(server, tmp_path, capfd):
    jobs = [job("mean", 0.9), job("zero", -0.125)]
    jobs[1].caveats = [Caveat(None, text) for text in HOSTILE]
    assert command_line.run("report", already_uploaded(tmp_path, jobs), "--share", "--text") == 0
    title = "The-circuit-of-L0H1-L1H2-and-L2H0-on-prompts.jsonl-in-tiny-by-ablation"
    printed = capfd.readouterr()
    url = f"{server.url}/lab/circuiteval/reports/{title}--v1"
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
    server.failing.add("Runs")
    server.failure = 403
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
    monkeypatch.setattr("wandb.Api._HTTP_TIMEOUT", 1)  # otherwise 19 s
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


def test_a_run_that_a_release_uploaded_isnt_sent_again(server, tmp_path):
    """Its receipt is named after a config that lacks the keys which loading fills in."""
    shutil.copytree(VERSION_1, tmp_path / "out")
    written = json.loads((VERSION_1 / "result.json").read_text())
    receipt = tmp_path / f"out/wandb/circuiteval-{digest([written['provenance']['created'], written['config']])}.json"
    receipt.parent.mkdir()
    receipt.write_text(json.dumps({"identity": {"run_id": "old", "project": "circuiteval"}, "sent": True}))
    assert command_line.run("report", tmp_path / "out", "--wandb") == 0
    assert not server.sent("UpsertBucket")
    assert "old" in server.sent("upsertView")[0]["spec"]
