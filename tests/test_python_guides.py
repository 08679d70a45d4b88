"""The examples of docs/python.md and docs/extending.md, as they stand, but on the tiny model."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import circuiteval
from circuiteval import evaluate, explore, load_circuit, load_result
from circuiteval.core.paths import ROOT
from circuiteval.protocols.own.finding import registered
from tests import tiny
from tests.command_line import rows_of, run, setup, write_prompts

pytestmark = pytest.mark.slow


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def on_the_tiny_model(tiny_model, tmp_path, monkeypatch):
    rows = rows_of(tiny.solved_prompts(n=48))

    def smaller(model, circuit, prompts=None, *others, **named):
        return evaluate(tiny_model, ["L0H1", "L1H2", "L2H0"], rows, *others, **named)

    def exploring(model, circuit):
        return explore(tiny_model, {"task": "ioi", "nodes": ["L0H1", "L1H2"], "at": ["S2", "END"]})

    monkeypatch.setattr(circuiteval, "evaluate", smaller)
    monkeypatch.setattr(circuiteval, "explore", exploring)
    monkeypatch.setattr("circuiteval.api.publish", lambda result, folder: None)
    monkeypatch.setattr("circuiteval.api.publish_sweep", lambda sweep, folder: None)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.chdir(tmp_path)
    yield
    registered.clear()
    for module in ("mine", "mine.my_protocols", "my_protocols"):
        sys.modules.pop(module, None)


def test_the_python_page():
    exec("\n".join(blocks("python.md", "python")), names := {})
    zero = names["sweep"]["zero"].metric("FAITH.normalized")
    assert names["difference"].difference == pytest.approx(zero.value - names["metric"].value)
    assert len(load_circuit("smaller.yaml")) == 25
    assert list(names["run"].positions) == ["S2"] and list(names["run"].ld) == ["full", "circuit", "knockout"]
    assert Path("gates.pdf").read_bytes().startswith(b"%PDF")


def test_the_page_on_extending(tiny_model, tmp_path):
    metric, whole, module, registering = blocks("extending.md", "python")
    Path("mine/protocol").mkdir(parents=True)
    Path("mine/my_protocols.py").write_text(module)
    Path("mine/protocol/agreement.yaml").write_text(*blocks("extending.md", "yaml"))
    exec(metric + registering, names := {})
    assert 0 < names["result"].metric("CUSTOM.rr.circuit").value <= 1
    exec(whole, names)
    metrics = {"ld": names["whole_ld"]}
    result = names["circuiteval"].evaluate("gpt2", "ioi", protocols="faith", settings=names["quick"], metrics=metrics)
    assert result.metric("CUSTOM.ld.circuit").value == pytest.approx(result.metric("FAITH.ld_circuit").value, abs=1e-4)

    (command,) = blocks("extending.md", "bash")
    given = [each for each in setup(tiny_model, tmp_path) if not each.startswith("baseline")]
    write_prompts(tmp_path / "prompts.jsonl", tiny.solved_prompts(n=48))
    assert run(*shlex.split(command)[3:], *given, "hydra.run.dir=out") == 0
    assert load_result("out").metrics == names["judged"].metrics
