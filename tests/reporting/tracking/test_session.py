import os
import sys

import pytest

from circuiteval.reporting.tracking.session import WandbFailure, chosen_mode, library
from tests.reporting.tracking.helpers import write_settings


@pytest.mark.parametrize(
    ("variables", "files", "mode"),
    [
        ({}, {}, None),
        ({"WANDB_MODE": "dryrun"}, {}, "offline"),
        ({"WANDB_MODE": "online"}, {"wandb": "mode = offline"}, "online"),
        ({}, {"config": "mode = offline"}, "offline"),
        ({}, {"config": "mode = disabled", "wandb": "mode = online"}, "online"),
        ({}, {"wandb": "mode = offline\nproject = not/valid"}, "offline"),
        ({"WANDB_DIR": "scratch"}, {"scratch/wandb": "mode = offline"}, "offline"),
        ({"WANDB_DIR": "scratch"}, {"scratch/wandb": "mode = online", "wandb": "mode = offline"}, "offline"),
    ],
)
def test_the_mode_that_the_user_gave_wandb(tmp_path, monkeypatch, variables, files, mode):
    for name, value in {"WANDB_CONFIG_DIR": str(tmp_path / "config"), **variables}.items():
        monkeypatch.setenv(name, value)
    for folder, lines in files.items():
        write_settings(tmp_path / folder, lines)
    assert chosen_mode(tmp_path) == mode


def test_error_reports_are_off_during_a_call_and_what_wandb_changes_is_undone(monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")
    before = dict(os.environ), sys.excepthook
    with pytest.raises(WandbFailure, match="TimeoutError"), library():
        assert os.environ["WANDB_ERROR_REPORTING"] == "false"
        os.environ["WANDB_SERVICE"] = "started"
        sys.excepthook = print
        raise TimeoutError
    assert (dict(os.environ), sys.excepthook) == before
