"""The command with which docs/neurons.md finds a circuit, on SmolLM2 with few prompts."""

import re
import shlex

import pytest

from circuiteval import load_result
from circuiteval.core.paths import ROOT
from tests.command_line import run


@pytest.mark.real
def test_relp_finds_a_few_neurons_that_keep_agreement_on_other_prompts(tmp_path, monkeypatch):
    find = re.search(r"```bash\npython -m circuiteval (.*)", (ROOT / "docs" / "neurons.md").read_text())[1]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda result, folder: None)
    assert run(*shlex.split(find), "prompts.n=40", "baseline.sets=0", "wandb.mode=disabled") == 0
    found = load_result("found")
    assert found.metric("DISCOVER.size").value <= 300
    assert found.metric("DISCOVER.faithfulness").value >= 0.85
