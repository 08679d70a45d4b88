"""What users of Hydra type out of habit."""

import logging
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from circuiteval import load_result
from circuiteval.core import ROOT
from tests.cli.test_typed_values import job_of
from tests.command_line import run


def test_resolve_prints_the_values(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    given = ["circuit=file", "circuit.path=${hydra:runtime.cwd}/c.yaml", "protocol.prompt=echo ${name}"]
    assert run("+protocol=logit_lens", *given, "--cfg", "job", "--resolve") == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["circuit"]["path"], config["protocol"]["prompt"]) == (f"{tmp_path}/c.yaml", "echo ${name}")
    assert run("--cfg", "job", "--package", "baseline") == 0
    assert yaml.safe_load(capsys.readouterr().out)["sets"] == 20
    assert run("+protocol=c20", "--resolve") == 2


def test_info_prints_hydras_view(capsys, caplog, monkeypatch):
    # Hydra prints it through the root logger, whose level and handlers the later tests need back.
    caplog.set_level(logging.WARNING)
    monkeypatch.setattr(logging.root, "handlers", [])
    assert run("+protocol=c20", "--info", "defaults") == 0
    assert "protocol/c20" in capsys.readouterr().out


@pytest.mark.slow
def test_a_deleted_key_is_gone_or_has_its_default(capsys):
    role, *rest = job_of("+protocol=c20").config.circuit.roles
    job = job_of("+protocol=c20", f"~circuit.roles.{role}", "~protocol.threshold", "~baseline.sets")
    assert (list(job.config.circuit.roles), job.config.baseline.sets) == (rest, 20)
    assert job_of(*job.arguments).config == job.config
    assert job_of("+protocol=patching", "~circuit").choices["circuit"] == "none"
    assert (run("+protocol=c20", "~sead"), run("+protocol=c20", "~model")) == (2, 2)
    assert "sead" in capsys.readouterr().err


@pytest.mark.parametrize("mode", [[], ["-m"]])
@pytest.mark.slow
def test_with_chdir_a_path_means_what_it_did_where_it_was_typed(setup, tmp_path, mode):
    Path("c.yaml").write_text("nodes: [L0H1]")
    paths = ["circuit=file", "circuit.path=${hydra:runtime.cwd}/c.yaml", "prompts.path=prompts.jsonl"]
    given = ["+protocol=c22", *(text for text in setup if not text.startswith("circuit")), *paths, *mode]
    assert run(*given, "hydra.job.chdir=true") == 0
    assert run(*given, "hydra.job.chdir=true", "resume=true", "hydra.run.dir=out", "hydra.sweep.dir=out") == 0
    assert load_result(next(Path("out").rglob("result.json"))).protocols["c22"].reused_from
    assert Path.cwd() == tmp_path


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("+prot", ["+protocol="]),
        ("+protocol=c2", ["+protocol=c20", "+protocol=c21", "+protocol=c22"]),
        ("protocol=c20 protocol.thr", ["protocol.threshold="]),
        ("check ablation=z", ["ablation=zero"]),
        ("+sweeps=s", ["+sweeps=seeds"]),
        ("comp", ["compare"]),
        ("protocol=nope baseline.", []),
    ],
)
def test_tab_completion(line, offers, monkeypatch, capsys):
    monkeypatch.setenv("COMP_LINE", f"circuiteval {line}")
    assert run("-sc", "query=bash") == 0
    assert capsys.readouterr().out.split() == offers


def test_the_version_is_the_one_to_cite(capsys):
    assert run("--version") == 0
    cited = yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"]
    assert capsys.readouterr().out.split() == ["circuiteval", version("circuiteval")] == ["circuiteval", cited]
