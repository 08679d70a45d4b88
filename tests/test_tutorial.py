"""The tutorial's own file and commands, on SmolLM2 at a small size."""

import re
import shlex
from pathlib import Path

import pytest

from circuiteval import load_result
from circuiteval.core.paths import ROOT
from tests.command_line import run

SMALL = {
    "+protocol=behaviour": ["prompts.n=10"],
    "+protocol=discover": ["prompts.n=20", "protocol.size=100"],
    "+protocol=explain": ["protocol.knockouts=8"],
    "+protocol=all": [],
}


@pytest.mark.real
def test_the_tutorial(tmp_path, monkeypatch):
    text = (ROOT / "docs" / "tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    # The runs draw no pages, so those that are checked come from the last step, `report`.
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda result, folder: None)
    Path("giving.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    for block in re.findall(r"```bash\npython -m circuiteval (.*?)```", text, re.DOTALL):
        arguments = shlex.split(block.replace("\\\n", ""))
        if arguments[0] in SMALL:
            arguments += [*SMALL[arguments[0]], "baseline.sets=1", "baseline.prompts=5", "wandb.mode=disabled"]
        assert run(*arguments) == 0

    found, judged = load_result("found"), load_result("judged")
    assert judged.provenance["circuit_edges"] == found.provenance["circuit_edges"]
    held_out = found.metric("DISCOVER.faithfulness")
    assert judged.metric("FAITH.normalized").value == pytest.approx(held_out.value, abs=1e-4)
    assert held_out.ci[0] > held_out.baseline.mean
    assert judged.provenance["prompts_seen"] == 0
    assert set(judged.verdicts.values()) <= {"pass", "fail", "inconclusive"}
    assert set(load_result("explained").tables["explain.nodes"]["node"]) <= set(found.provenance["circuit_nodes"])
    assert Path("explained/paper/diagram.pdf").is_file()
    assert "The circuit alone keeps" in Path("judged/report.html").read_text()
