import pytest

from tests import command_line


@pytest.fixture
def setup(tiny_model, tmp_path, monkeypatch):
    """Overrides for the tiny model, in a working folder of the test's own."""
    monkeypatch.chdir(tmp_path)
    return command_line.setup(tiny_model, tmp_path)


@pytest.fixture
def no_weights(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("The weights were loaded.")

    monkeypatch.setattr("circuiteval.runner.engines.engine_for", refuse)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing the report would take most of these tests' time, and it has tests of its own."""
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda result, folder: None)
    monkeypatch.setattr("circuiteval.reporting.publish.publish_sweep", lambda sweep, folder, skipped: None)
