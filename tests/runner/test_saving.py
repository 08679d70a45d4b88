"""An output folder that is used again, in use, shared with the user's files, or can't be written."""

import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from circuiteval import load_result
from circuiteval.core import file_digest
from circuiteval.protocols.discovery.discover.files import RANKING_FILE
from circuiteval.protocols.faithfulness import c20_corrupt_restore as c20
from circuiteval.protocols.framework.registry import protocols
from circuiteval.reporting.publish import publish
from circuiteval.results import tables
from circuiteval.results.folders import move_earlier_run
from circuiteval.results.store import load_results
from tests.command_line import run
from tests.reporting.helpers import VERSION_1


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.slow
def test_a_folder_that_is_used_again_keeps_every_run_even_past_a_gap(quick, store, capsys):
    for seed in range(3):
        store("c22", seed=seed)
    shutil.rmtree("out/replaced/1")
    capsys.readouterr()
    assert run("+protocol=c22", *quick, "seed=3") == 0
    assert [load_result(f"out/{at}").config["seed"] for at in ("replaced/2", "replaced/3", ".")] == [1, 2, 3]
    assert "out/replaced/3: replicates.npz and result.json." in capsys.readouterr().err

    last = load_result("out")
    assert run("+protocol=c22", *quick, "circuit.nodes=[L9H9]") == 2
    assert load_result("out").status == "invalid"
    assert load_result("out/replaced/4").metrics == last.metrics


@pytest.mark.slow
@pytest.mark.parametrize("first", [[], ["-m"]])
def test_a_folder_in_use_is_refused_before_anything_is_written(quick, monkeypatch, capsys, first):
    seen = []

    def meanwhile(*arguments):
        before = contents("out")
        seen.extend(run("+protocol=c22", *quick, *second) for second in ([], ["-m"]))
        seen.append(contents("out") == before)

    monkeypatch.setitem(protocols(), "c20", replace(c20.PROTOCOL, run=meanwhile))
    monkeypatch.setattr("circuiteval.cli.launch._first_job", remembered_first_job(quick))
    monkeypatch.setattr("circuiteval.cli.launch._check_jobs", lambda *arguments: set())
    assert run("+protocol=c20", *quick, *first) == 0
    assert seen == [2, 2, True]
    assert capsys.readouterr().err.count("Another run is writing in out") == 2


def remembered_first_job(quick):
    """Hydra can't compose inside a job of its own, as the second run here would."""
    from circuiteval.cli.launch import _first_job, parse_arguments

    found = _first_job(parse_arguments(["+protocol=c20", *quick]))
    return lambda arguments: found


@pytest.mark.slow
def test_the_users_files_stay_as_they_are(quick, monkeypatch):
    monkeypatch.setattr("circuiteval.cli.task.publish", publish)
    names = ["report.html", "figures/mine.png", "tables/faith.prompts.csv", "traceback.txt", "wandb/settings.txt"]
    for name in names:
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_text("mine")
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for", lambda result: [])
    assert run("+protocol=faith", *quick) == 0
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda result, folder: None)
    assert run("+protocol=faith", *quick) == 0
    assert {Path("out", name).read_text() for name in names} == {"mine"}
    assert len(load_result("out/replaced/1").tables["faith.prompts"]) == 24
    assert Path("out/replaced/1/report.circuiteval.html").is_file()
    assert b"mine" not in contents("out/replaced").values()


def test_a_users_own_result_json_is_in_the_way(quick, capsys):
    Path("out").mkdir()
    Path("out/result.json").write_text('{"accuracy": 1}')
    assert run("+protocol=c22", *quick) == 2
    assert "would write over" in capsys.readouterr().err
    assert Path("out/result.json").read_text() == '{"accuracy": 1}'


@pytest.mark.slow
def test_a_runs_own_input_stays(quick, capsys):
    others = [text for text in quick if not text.startswith("circuit")]
    ranked = ["circuit=file", "circuit.path=out/ranking.json", "circuit.top_k=2", "prompts.fresh=false", *others]
    assert run("+protocol=patching", "circuit=none", *others) == 0
    ranking = Path("out/ranking.json").read_text()
    assert run("+protocol=patching", *ranked) == 2
    assert "and would write over it" in capsys.readouterr().err
    assert run("+protocol=d01", "protocol.source=out", *quick) == 2
    assert "and would replace them" in capsys.readouterr().err
    assert not Path("out/replaced").exists()
    for mode in ([], [], ["-m"]):
        assert run("+protocol=c22", *ranked, *mode) == 0
    assert Path("out/ranking.json").read_text() == Path("out/replaced/1/ranking.json").read_text() == ranking


def test_a_result_without_a_list_of_files_is_moved_whole_and_alone(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "old")
    (folder / "tables" / "mine.csv").write_text("mine")
    (folder / "report.html").write_text("unlisted")
    move_earlier_run(folder)
    assert load_result(folder / "replaced/1").tables.keys() == load_result(VERSION_1).tables.keys() != set()
    assert [file.name for file in (folder / "tables").iterdir()] == ["mine.csv"]
    assert (folder / "report.html").read_text() == "unlisted"


def test_a_list_of_files_from_elsewhere_moves_nothing_outside_its_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "empty").touch()
    hashed = file_digest(tmp_path / "empty")
    (tmp_path / "out/.circuiteval-files").write_text(f"{hashed} ../empty\n{hashed} {tmp_path}/empty")
    assert move_earlier_run(tmp_path / "out") is None
    assert (tmp_path / "empty").exists()


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["-m"]])
def test_a_full_disk_is_named_and_keeps_what_was_stored(quick, monkeypatch, capsys, mode):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill(*arguments):
        c20.PROTOCOL.run(*arguments)
        monkeypatch.setattr(os, "fsync", full)

    monkeypatch.setitem(protocols(), "c20", replace(c20.PROTOCOL, run=fill))
    assert run("+protocol=all", "protocol.only=[faith,c20]", *quick, *mode) == 2
    printed = capsys.readouterr()
    assert "No space left on device" in printed.err and "Traceback" not in printed.err
    assert mode or "C20.corrupt_restore" in printed.out
    assert list(load_results(Path("out"))[0][0].verdicts) == ["faith"]


def test_a_folder_that_takes_no_file_is_refused(quick, no_weights, capsys):
    # Permissions don't bind root, but a file in the place of Hydra's folder binds everyone.
    Path("out").mkdir()
    Path("out/.hydra").touch()
    assert run("+protocol=c22", *quick) == 2
    assert capsys.readouterr().err.startswith("Error: Can't write in out")


def after_patching(monkeypatch, meanwhile):
    """Return a bundle in which `meanwhile` is called once patching is stored, and two more saves follow."""
    monkeypatch.setitem(protocols(), "c20", replace(c20.PROTOCOL, run=lambda *_: meanwhile(), order=100))
    monkeypatch.setitem(protocols(), "c22", replace(protocols()["c22"], order=101))
    return ["patching", "c20", "c22"]


def test_a_run_makes_each_table_and_file_once(store, monkeypatch):
    as_csv = Mock(wraps=tables.as_csv)
    ranking = Mock(wraps=RANKING_FILE.content)
    monkeypatch.setattr("circuiteval.results.store.as_csv", as_csv)
    emits = (RANKING_FILE._replace(content=ranking),)
    monkeypatch.setitem(protocols(), "patching", replace(protocols()["patching"], emits=emits))
    midway = []
    result = store(after_patching(monkeypatch, lambda: midway.append(load_result("out"))))
    assert (as_csv.call_count, ranking.call_count) == (len(result.tables), 1)
    assert list(midway[0].verdicts) == ["patching"] and len(midway[0].tables["patching.nodes"])
    assert load_result("out").tables.keys() == result.tables.keys()


def test_a_file_that_is_lost_or_edited_during_a_run_is_written_again(store, monkeypatch):
    def meddle():
        Path("out/ranking.json").unlink()
        Path("out/tables/patching.effects.csv").unlink()
        Path("out/tables/patching.nodes.csv").write_text("mine")

    result = store(after_patching(monkeypatch, meddle))
    assert result.status == "ok" and load_result("out").tables.keys() == result.tables.keys()
    assert Path("out/ranking.json").is_file()
    assert Path("out/tables/patching.nodes.csv").read_text() == "mine"
