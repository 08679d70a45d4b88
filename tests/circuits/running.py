"""Runs on the tiny model for tests that aren't about the command line, whose config takes longer than the run."""

from unittest.mock import patch

import pytest

from circuiteval import evaluate
from tests import tiny
from tests.command_line import write_prompts


def without_report(*arguments, **options):
    """Call `evaluate`, and store the result without drawing its page."""
    with patch("circuiteval.api.publish"):
        return evaluate(*arguments, **options)


@pytest.fixture
def judge(tiny_model, tmp_path, monkeypatch):
    """Return a function that runs one protocol on a circuit, in a working folder of the test's own."""
    monkeypatch.chdir(tmp_path)
    solved = write_prompts(tmp_path / "solved.jsonl", tiny.solved_prompts())

    def judge(protocol, circuit, keys=None, prompts=solved, **options):
        settings = {"baseline.sets": 0, "device": "cpu", **(keys or {})}
        return without_report(tiny_model, circuit, prompts, protocol, settings=settings, **options)

    return judge
