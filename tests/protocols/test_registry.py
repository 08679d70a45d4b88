"""One module and one YAML file make a protocol."""

import os
import shutil
from dataclasses import replace

import pytest
from omegaconf import OmegaConf

from circuiteval import InputError, catalogue, evaluate, load_result
from circuiteval.core.paths import ROOT
from circuiteval.protocols.faithfulness import c20_corrupt_restore
from circuiteval.protocols.framework.registry import defaults_of, members_of, protocols
from circuiteval.runner.selection import select
from tests import command_line
from tests.reporting.helpers import page_text


def test_the_example_in_the_docs_is_known_to_list_its_bundles_the_report_and_the_methods(tiny_model, tmp_path):
    for folder in ("circuiteval", "conf", "sweeps"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    guide = (ROOT / "docs/developing.md").read_text(encoding="utf-8")
    module, options = (guide.split(f"```{language}\n")[1].split("```")[0] for language in ("python", "yaml"))
    (tmp_path / "circuiteval/protocols/loss/any_name.py").write_text(module)
    (tmp_path / "conf/protocol/top1.yaml").write_text(options)

    def output(*arguments):
        done = command_line.run_apart(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""})
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "  top1 " in output("list")
    assert "top1:" in output("+protocol=ablated", "--cfg", "job")
    assert "top1:" not in output("+protocol=evals", "--cfg", "job")
    chosen = ["+protocol=all", "protocol.only=[top1,c22]", "protocol.top1.threshold=0.25", "hydra.run.dir=out"]
    assert "TOP1.agreement" in output(*chosen, *command_line.setup(tiny_model, tmp_path))
    result = load_result(tmp_path / "out")
    assert list(result.verdicts) == ["c22", "top1"]
    gate = result.metric("TOP1.agreement")
    assert (gate.threshold, gate.baseline.sets, len(gate.ci)) == (">= 0.25", 4, 2)
    verdicts, _, methods = page_text(tmp_path / "out").partition("Methods")
    assert result.protocols["top1"].question in verdicts
    assert result.protocols["top1"].method in methods
    assert "This test (TOP1) passes if agreement is at least 0.25." in methods


def test_every_file_of_the_group_is_a_protocol_or_a_bundle_with_members():
    assert all((name in protocols()) != bool(members_of(name)) for name in catalogue.options("protocol"))


@pytest.mark.parametrize(
    ("change", "message"), [({"id": "c21"}, "so does another"), ({"bundles": ("al",)}, "conf/protocol/al.yaml")]
)
def test_a_wrong_declaration_is_named(monkeypatch, change, message):
    monkeypatch.setattr(c20_corrupt_restore, "PROTOCOL", replace(c20_corrupt_restore.PROTOCOL, **change))
    with pytest.raises(RuntimeError, match=message):
        protocols.__wrapped__()


def test_a_protocol_is_refused_on_a_level_that_it_doesnt_take(tiny_model, monkeypatch):
    monkeypatch.setitem(protocols(), "weights", replace(protocols()["weights"], levels=("edges",)))
    with pytest.raises(InputError, match="weights takes edges, not nodes"):
        evaluate(tiny_model, ["L0H0"], protocols="weights")


def test_selecting_all_parses_each_file_once(monkeypatch):
    parsed = []
    load = OmegaConf.load
    monkeypatch.setattr(OmegaConf, "load", lambda file: parsed.append(file) or load(file))
    catalogue._settings_in.cache_clear()
    for _ in range(3):
        assert len(select(defaults_of("all"))) == 18
    assert len(parsed) == len(set(parsed)) == 19
