"""What a release offered is still there. The fixture was made by the release itself."""

import json
from pathlib import Path

import pytest

from circuiteval.cli.arguments import parse_arguments
from tests import release_names
from tests.command_line import run

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "release_names.json").read_text())


def test_every_released_name_is_still_there(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda result, folder: None)
    now = release_names.signature_names() | release_names.config_names()
    now |= release_names.result_names(tiny_model, tmp_path)
    gone = {where: [name for name in names if name not in now.get(where, ())] for where, names in RELEASED.items()}
    assert {where: names for where, names in gone.items() if names} == {}


@pytest.mark.parametrize("flags", [("-m", "-cd", "-c"), ("--multirun", "--config-dir", "--cfg")])
def test_the_released_flags_of_a_run(flags, tmp_path):
    given = parse_arguments([flags[0], flags[1], str(tmp_path), flags[2], "job"])
    assert (given.multirun, given.config_dir, given.show) == (True, tmp_path.resolve(), ["--cfg", "job"])


@pytest.mark.parametrize("flag", ["--wandb", "--share"])
def test_the_released_flags_of_report(flag, tmp_path, capsys):
    assert run("report", tmp_path, flag) == 2
    assert "There is no result.json" in capsys.readouterr().err


def test_a_protocol_file_of_the_release_needs_no_newer_setting(tiny_model, tmp_path):
    (tmp_path / "protocol").mkdir()
    (tmp_path / "protocol" / "mine.yaml").write_text(
        "name: boundary\nfacts: null\nconfidently_wrong: 0.5\nflag_below: 0.3\n"
    )
    assert run("check", "+protocol=mine", "--config-dir", tmp_path, "model=hf", f"model.name={tiny_model}") == 0
