"""Users' own protocols: registered in Python, or named by `_target_`."""

import sys
from pathlib import Path

import numpy as np
import pytest

from circuiteval import InputError, Measure, evaluate, load_result, register_protocol
from circuiteval.protocols.own.finding import registered
from tests import tiny
from tests.command_line import rows_of, run, setup
from tests.protocols.own.helpers import assert_same_figures, logit_difference
from tests.reporting.helpers import page_text

MODULE = '''
from circuiteval import Measure

def kept(threshold, source="anywhere"):
    """The mean first logit of the circuit <b>alone</b>."""
    return Measure("logit", lambda logits, rows: logits[:, 0], lambda circuit: circuit.mean(), at_least=threshold)
'''


@pytest.fixture(autouse=True)
def nothing_stays_registered(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    registered.clear()
    sys.modules.pop("my_protocols", None)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine/protocol").mkdir(parents=True)
    Path("mine/my_protocols.py").write_text(MODULE)
    Path("mine/protocol/kept.yaml").write_text("_target_: my_protocols.kept\nthreshold: -100\n")
    return Path("mine")


@pytest.mark.slow
def test_faith_and_c20_written_as_measures_give_their_figures_and_verdicts(tiny_model):
    def again(threshold=0.7):
        def share(knockout, full, empty):
            return (full - knockout).mean() / (full - empty).mean()

        yield Measure("share", logit_difference, share, at_least=threshold, smooth=True)
        yield Measure("restored", logit_difference, lambda restored: restored.mean(), smooth=True)
        yield Measure("median", logit_difference, lambda circuit, full: np.median(circuit / full))

    register_protocol("again", again)
    rows = rows_of(tiny.solved_prompts(n=25, lengths=(3, 4, 5, 6, 7)))
    settings = {"baseline.sets": 3, "protocol.again.threshold": 0.9, "protocol.faith.completeness": 0.9}
    result = evaluate(tiny_model, ["L0H1", "L2H0"], rows, ["faith", "again", "c20"], "zero", settings=settings)
    ours = result.metric("AGAIN.share")
    theirs = result.metric("FAITH.damage")
    assert_same_figures(ours, theirs)
    assert ours.ci_templates
    assert (ours.threshold, ours.verdict, ours.baseline.p) == (">= 0.9", theirs.verdict, theirs.baseline.p)
    assert result.verdicts["again"] == theirs.verdict
    restored = result.tables["c20.prompts"]["ld_restored"].mean()
    assert result.metric("AGAIN.restored").value == pytest.approx(restored, abs=1e-4)
    median = result.metric("AGAIN.median")
    built_in = result.metric("FAITH.per_prompt_median")
    assert (median.value, *median.ci) == pytest.approx((built_in.value, *built_in.ci), abs=1e-4)
    assert median.ci_templates is None


@pytest.mark.slow
def test_a_comparison_cannot_hide_a_nan(judged):
    def score(logits, rows):
        return [np.nan if row["row"] == 2 else 1 for row in rows]

    register_protocol("mine", lambda: Measure("x", score, lambda circuit: (circuit > 0).mean(), at_least=0.5))
    result = judged("mine")
    assert result.verdicts == {"mine": "undefined"}
    assert "row 2" in result.metric("MINE.x").note


def measure(statistic=lambda circuit: circuit.mean(), name="x", **options):
    return Measure(name, logit_difference, statistic, **options)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda: {"x": 1}, "must return a Measure"),
        (lambda: 1 / 0, "'mine' raised ZeroDivisionError"),
        (lambda size: measure(), "protocol.size needs a value"),
        (lambda description="x": measure(), "can't have a setting called 'description'"),
        (lambda: [measure(), measure()], "two Measures called 'x'"),
        (lambda: measure(name="a.b"), "can't be a metric's name"),
        (lambda: measure(lambda runs: 0), "takes runs. Name its parameters"),
        (lambda: measure(at_least="0.5"), "must be a finite number"),
        (lambda: measure(lambda circuit: circuit), "must return one number"),
        (lambda: measure(lambda circuit: circuit @ np.arange(24)), "changes with the order"),
    ],
)
def test_a_wrong_protocol_is_refused(judged, function, words):
    register_protocol("mine", function)
    with pytest.raises(InputError, match=words):
        judged("mine")


def test_a_setting_that_a_list_shares_reaches_a_function_that_declares_it(judged):
    register_protocol("mine", lambda threshold=0: measure(at_least=threshold))
    result = judged(["mine", "c20"], settings={"protocol.threshold": 0.25})
    assert [gate.threshold for gate in result.gates] == [">= 0.25", ">= 0.25"]


@pytest.mark.parametrize("name", ["faith", "all", "custom", "hyp", "Top 1", "../x", 3])
def test_a_name_that_is_taken_or_no_name_is_refused(name):
    with pytest.raises(InputError, match=r"is taken|can't be a protocol's name"):
        register_protocol(name, measure)


@pytest.mark.slow
def test_a_target_runs_is_never_reused_and_is_never_imported_by_a_view(tiny_model, own_folder, monkeypatch):
    # `report` writes the pages below, so the runs needn't, and only their text is read.
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for", lambda result: [])
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for_sweep", lambda sweep: [])
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda result, folder: None)
    monkeypatch.setattr("circuiteval.reporting.publish.publish_sweep", lambda sweep, folder, skipped: None)
    given = ["+protocol=kept", "--config-dir", own_folder, *setup(tiny_model, own_folder), "strict=true"]
    assert run("check", *given) == 0
    assert run("-m", *given, "protocol.threshold=-100,100", "hydra.sweep.dir=out") == 3
    first = load_result("out/0")
    second = load_result("out/1")
    assert (first.verdicts, second.verdicts) == ({"kept": "inconclusive"}, {"kept": "fail"})

    (own_folder / "my_protocols.py").write_text(MODULE.replace("circuit.mean()", "circuit.mean() + 10"))
    del sys.modules["my_protocols"]
    assert run("-m", *given, "protocol.threshold=-100,100", "hydra.sweep.dir=out", "resume=true") == 3
    assert load_result("out/0").metrics[0].value == pytest.approx(first.metrics[0].value + 10)

    del sys.modules["my_protocols"]
    assert run("report", "out") == run("compare", "out/0", "out/1", "--output", "compared") == 0
    assert "my_protocols" not in sys.modules
    assert "The mean first logit of the circuit <b>alone</b>." in page_text(Path("out/0"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("_target_: kept", "must name a module and a function"),
        ("_target_: my_protocol.kept", "there is no module my_protocol."),
        ("_target_: my_protocols.lost", "my_protocols.py has no function lost"),
        ("_target_: broken.kept", "No module named 'absent_library'"),
        ("_target_: my_protocols.kept\nname: c20\nthreshold: 1", "'c20' is taken"),
        ("_target_: my_protocols.kept\nthreshhold: 1", "Did you mean 'protocol.threshold'"),
    ],
)
def test_a_bad_target_is_named_before_anything_runs(own_folder, capsys, text, words):
    (own_folder / "broken.py").write_text("import absent_library")
    (own_folder / "protocol/kept.yaml").write_text(text)
    assert run("+protocol=kept", "--config-dir", own_folder) == 2
    assert words in capsys.readouterr().err
    assert not Path("outputs").exists()
