"""The tutorial's own file and commands, on SmolLM2 at a small size."""

import re
import shlex
from pathlib import Path

import pytest

from circuiteval import load_result
from circuiteval.core.paths import ROOT
from tests.command_line import run

SMALL = ["prompts.n=10", "baseline.sets=1", "baseline.prompts=5"]


@pytest.mark.real
def test_the_tutorial(tmp_path, monkeypatch):
    text = (ROOT / "docs" / "tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("giving.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    for block in re.findall(r"```bash\npython -m circuiteval (.*?)```", text, re.DOTALL):
        arguments = shlex.split(block.replace("\\\n", ""))
        if arguments[0] == "report":
            Path("judged/report.html").unlink()
        else:
            arguments += SMALL + ["protocol.fractions=[0.1,1]"] * ("+protocol=curve" in arguments)
        assert run(*arguments) == 0

    ranked, judged = load_result("ranked"), load_result("judged")
    assert set(judged.provenance["circuit_nodes"]) == set(
        ranked.tables["patching.nodes"].nlargest(30, "effect")["node"]
    )
    assert not any("also ranked" in c.text for c in judged.caveats)
    assert set(judged.verdicts.values()) <= {"pass", "fail"}
    assert load_result("curve").metric("CURVE.cpr").value is not None
    assert "FAITH.faithfulness" in Path("judged/report.html").read_text()
