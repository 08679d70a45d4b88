"""Several protocols in one run: they give what they give alone, keep their own notes, and fail one at a time."""

from dataclasses import replace
from pathlib import Path

import pytest

from circuiteval import evaluate, load_result
from circuiteval.core import note, note_method, note_set_aside
from circuiteval.protocols import Undefined
from circuiteval.protocols.faithfulness import c21_output_variants as c21
from circuiteval.protocols.framework.registry import protocols
from circuiteval.results import Caveat
from circuiteval.runner.setup import prepare
from tests import tiny
from tests.command_line import run, write_prompts
from tests.engine.helpers import UNFITTED

FIFTEEN = ["d01", "c20", "c21", "c22", "d04", "d05", "d06", "d07", "d08", "d09", "cm1", "cm2", "a5", "e6b", "ri3b"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Small inputs with which every protocol of `all` works on the tiny model."""
    folder = tmp_path_factory.mktemp("inputs")
    for length in (3, 4, 6, 7):
        write_prompts(folder / f"task{length}.jsonl", tiny.prompts(8, lengths=(length,)))
    solved = tiny.solved_prompts(n=40)
    mixed = [replace(p, answer=p.wrong, wrong=p.answer) if p.row % 5 == 0 else p for p in solved]
    write_prompts(folder / "mixed.jsonl", mixed)
    (folder / "lines.txt").write_text("\n".join(f"ba {word} ko." for word in tiny.WORDS[:12]))
    (folder / "groups.yaml").write_text("one: [ba be, ba bi]\ntwo: [ba da, ba de]")
    return folder


@pytest.fixture(scope="module")
def own_settings(files):
    return {
        "e6b": {"tasks": sorted(map(str, files.glob("task*.jsonl")))},
        "d09": {"min_per_class": 5},
        "cm1": {"corpus": str(files / "lines.txt"), "features": str(files / "groups.yaml")},
        "a5": {"statements": str(files / "lines.txt")},
        "ri3b": {"categories": str(files / "groups.yaml")},
    }


@pytest.fixture(scope="module")
def small_run(tiny_model, files):
    def small_run(protocol, own, ablation=None):
        settings = {"baseline.prompts": 10, "baseline.sets": 3, "device": "cpu"}
        settings |= {f"protocol.{key}": value for key, value in own.items()}
        circuit = ["L0H1", "L1H2", "L2H0"]
        return evaluate(tiny_model, circuit, files / "mixed.jsonl", protocol, ablation, settings=settings)

    return small_run


def in_bundle(own_settings, names):
    return {f"{name}.{key}": value for name in names for key, value in own_settings[name].items()}


@pytest.mark.slow
def test_all_gives_what_each_protocol_gives_alone(small_run, own_settings):
    whole = small_run("all", in_bundle(own_settings, own_settings) | {"c20.threshold": -9})
    assert set(whole.verdicts) == {*FIFTEEN, "faith", "patching", "weights"}
    assert len(whole.patterns) == 6
    assert (whole.metric("C20.corrupt_restore").threshold, whole.verdicts["c20"]) == (">= -9", "inconclusive")
    for name in FIFTEEN:
        for metric in small_run(name, own_settings.get(name, {})).metrics:
            assert metric.value == pytest.approx(whole.metric(metric.id).value, abs=1e-3), metric.id
            assert metric.value is not None or metric.note


@pytest.mark.slow
@pytest.mark.parametrize("ablation", [method for method in UNFITTED if method != "mean"])
def test_the_protocols_run_under_every_ablation(small_run, own_settings, ablation):
    result = small_run("ablated", in_bundle(own_settings, ["e6b", "d09"]), ablation)
    assert (result.status, result.setup.prompts.ablation) == ("ok", ablation)
    judged = {"pass", "fail", "inconclusive"}
    assert {result.verdicts[name] for name in ("faith", "c20", "d04", "d06", "cm2", "e6b")} <= judged


@pytest.mark.slow
def test_one_protocols_crash_doesnt_lose_the_others(quick, monkeypatch, capsys):
    monkeypatch.setattr(c21, "spread", lambda *arguments: 1 / 0)
    assert run("+protocol=all", "protocol.only=[c20,c21,d04]", *quick) == 1
    result = load_result("out")
    assert (result.status, result.verdicts["c21"]) == ("error", "undefined")
    assert {result.verdicts["c20"], result.verdicts["d04"]} <= {"pass", "fail"}
    assert "c21: ZeroDivisionError" in capsys.readouterr().err
    assert "1 / 0" in Path("out/traceback.txt").read_text()


@pytest.mark.slow
def test_strict_exits_3_for_a_gate_that_doesnt_pass_but_not_for_e6b(setup, own_settings):
    assert run("+protocol=c20", "protocol.threshold=99", *setup) == 0
    assert run("+protocol=c20", "protocol.threshold=99", "strict=true", *setup) == 3
    assert run("+protocol=c22", "strict=true", *setup) == 0
    tasks = f"protocol.tasks=[{','.join(own_settings['e6b']['tasks'])}]"
    assert run("+protocol=e6b", tasks, "protocol.threshold=5", "strict=true", *setup, "hydra.run.dir=out") == 0
    assert load_result("out").metric("E6b.tasks_above_baseline").verdict == "fail"


def test_notes_stay_with_their_protocol_in_the_record_and_on_resume(store, monkeypatch):
    def noting(context, settings, findings):
        note("Mind this.", "Mind this.", "Of the inputs.")
        note_set_aside("Two rows were left out: 3 and 4.", "Two rows were left out.")
        note_method("It was done so.")
        findings.exact("C22.figure", 1)

    def giving_up(context, settings, findings):
        note("Of a figure that is never given.")
        raise Undefined("It can't be done.")

    monkeypatch.setattr("circuiteval.runner.run.prepare", lambda *given: note("Of the inputs.") or prepare(*given))
    monkeypatch.setitem(protocols(), "c21", replace(protocols()["c21"], run=giving_up))
    monkeypatch.setitem(protocols(), "c22", replace(protocols()["c22"], run=noting))
    store(["c21", "c22"])
    first = load_result("out")
    assert first.caveats == [
        Caveat(None, "Of the inputs."),
        Caveat("c22", "Mind this."),
        Caveat("c22", "Two rows were left out: 3 and 4.", set_aside="Two rows were left out."),
    ]
    assert first.methods_sentences("c22") == ["It was done so.", "Two rows were left out."]
    store(["c21", "c22"], resume=True)
    again = load_result("out")
    assert again.protocols["c22"].reused_from
    assert (again.caveats, again.method_notes) == (first.caveats, first.method_notes)
