"""Reusing stored findings, by `resume` and by D01's `source`."""

import shlex
from pathlib import Path

import pytest

from circuiteval import InputError, load_result
from circuiteval.runner import reuse
from tests.command_line import run

pytestmark = pytest.mark.slow
D01 = ["+protocol=d01", "protocol.source=out"]


def test_d01_takes_from_its_source_only_the_same_set_up_and_runs_the_rest(quick, store, monkeypatch, capsys):
    derive = [*D01, *quick, "hydra.run.dir=derived"]
    assert run("+protocol=d01", *quick, "ablation=zero", "hydra.run.dir=direct") == 0
    for name in ("faith", "patching"):
        store(name, ["mean", "zero"], f"out/{name}")
    assert run(*derive, "ablation=zero", "circuit.universe=heads_and_mlps") == 2
    assert "differs in universe." in load_result("derived").error

    assert run(*derive, "ablation=zero") == 0
    derived = load_result("derived")
    sources = {name: info.reused_from and load_result(info.reused_from) for name, info in derived.protocols.items()}
    assert {name for name, source in sources.items() if source} == {"faith", "patching"}
    assert {sources[name].setup.prompts.ablation for name in ("faith", "patching")} == {"zero"}

    # `weights` has the same key under every ablation, and mustn't pass for the folder's set-up.
    monkeypatch.setattr("circuiteval.runner.engines.engine_for", lambda *_: pytest.fail("The weights were loaded."))
    capsys.readouterr()
    assert run(*derive, "protocol.source=direct") == 2
    problem, _, remedy = capsys.readouterr().err.partition("python -m circuiteval")
    assert "differs in ablation" in problem
    assert run(*shlex.split(remedy), "hydra.run.dir=whole") == 0
    direct = load_result("direct")
    for result in (derived, load_result("whole")):
        assert result.choices == direct.choices
        assert [metric.id for metric in result.metrics] == [metric.id for metric in direct.metrics]
        for metric in result.metrics:
            assert metric.value == pytest.approx(direct.metric(metric.id).value, abs=1e-4), metric.id


def test_a_table_that_was_cut_or_changed_is_never_read(quick, store, capsys):
    store("faith")
    table = Path("out/tables/faith.prompts.csv")
    whole = table.read_bytes()
    table.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\r\n", b"\n"))
    assert len(load_result("out").tables["faith.prompts"]) == 24
    table.write_bytes(whole.replace(b".1", b".2"))
    with pytest.raises(InputError, match="cells aren't those that were stored"):
        load_result("out")
    table.write_bytes(b"".join(whole.splitlines(keepends=True)[:13]))
    assert run(*D01, *quick, "hydra.run.dir=derived") == 2
    assert "12 rows of the 24" in load_result("derived").error
    capsys.readouterr()
    store("faith", resume=True)
    assert "12 rows of the 24" in capsys.readouterr().err
    assert not load_result("out").protocols["faith"].reused_from


def test_a_smaller_sweep_inherits_nothing_but_parses_and_reuses_its_own_job(quick, store, monkeypatch):
    assert run("-m", "+protocol=c22", *quick, "ablation=mean,zero,resample") == 0
    store("c22", output="out/mine")
    parsed = []
    monkeypatch.setattr(reuse, "load_result", lambda file: parsed.append(file) or load_result(file))
    assert run("-m", "+protocol=c22", *quick, "ablation=zero", "resume=true") == 0
    assert len(parsed) == 1
    stored = load_result("out").results
    assert [result.folder.name for result in stored] == ["0", "mine"]
    assert stored[0].protocols["c22"].reused_from.endswith("out/replaced/1/1")
    assert not Path("out/compare.csv").exists() and not Path("out/2").exists()
    assert len(load_result("out/replaced/1")) == 3
    assert Path("out/replaced/1/compare.csv").is_file()


def test_results_whose_logits_were_in_half_precision_are_not_resumed(store, monkeypatch):
    half = {"model.dtype": "bfloat16", "resume": True}
    with monkeypatch.context() as earlier:
        earlier.setattr(reuse, "FRAMEWORK_VERSION", 5)
        store("faith", **half)
    assert not store("faith", **half).protocols["faith"].reused_from
    assert store("faith", **half).protocols["faith"].reused_from
