import numpy as np
import pytest

from circuiteval.core import Progress
from circuiteval.protocols.framework.checkpoint import Checkpoint


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.protocols.framework.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    Checkpoint(tmp_path / "killed", key="abc").save(lambda: {"scores": np.arange(1000.0)})
    return tmp_path / "killed" / "checkpoint-abc.npz"


def test_only_the_same_key_is_loaded_and_only_from_the_folders_given(saved, tmp_path):
    assert Checkpoint(None, [tmp_path], key="abc").load()["scores"][-1] == 999
    assert Checkpoint(None, [tmp_path], key="abd").load() is None
    assert Checkpoint(saved.parent, key="abc").load() is None


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-40], lambda b: b[:500] + b"x" + b[501:]])
def test_a_damaged_one_is_named_and_passed_over(saved, tmp_path, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    progress = Progress()
    said = []
    progress.announce = said.append
    assert Checkpoint(None, [tmp_path], progress, "abc").load() is None
    assert said[0].startswith(f"Not reused: {saved} is damaged")
