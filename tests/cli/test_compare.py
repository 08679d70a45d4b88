"""`compare`, the differences of a sweep, and what a whole run stores for them."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

import circuiteval
from circuiteval import InputError, load_result
from circuiteval.reporting.prose.methods import methods_of
from circuiteval.results.differences import Difference
from circuiteval.results.sweep import Sweep
from tests import command_line, tiny
from tests.command_line import rows_of, run
from tests.reporting.helpers import VERSION_1, recorded

GATE = "FAITH.normalized"
HEADS = ["L0H1", "L1H2", "L2H0"]
ROWS = rows_of(tiny.solved_prompts(n=30, lengths=(4, 5, 6, 7, 8, 9)))


@pytest.fixture
def judge(tiny_model, monkeypatch):
    monkeypatch.setattr("circuiteval.api.publish", lambda result, folder: None)
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for", lambda result: [])
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for_sweep", lambda sweep: [])

    def judged(circuit=HEADS, rows=ROWS, protocols=("faith",), output=None, **settings):
        settings = {"baseline.sets": 0} | settings
        return circuiteval.evaluate(tiny_model, circuit, rows, protocols, settings=settings, output=output)

    return judged


@pytest.fixture(scope="module")
def whole(tiny_model, tmp_path_factory):
    """All protocols. Some answers are swapped, so that the model errs."""
    folder = tmp_path_factory.mktemp("whole")
    solved = tiny.solved_prompts(n=60, lengths=(4, 5, 6, 7, 8, 9))
    mixed = [replace(p, answer=p.wrong, wrong=p.answer) if p.row % 7 == 0 else p for p in solved]
    setup = command_line.setup(tiny_model, folder)
    command_line.write_prompts(folder / "prompts.jsonl", mixed)
    others = [command_line.write_prompts(folder / f"{seed}.jsonl", tiny.prompts(seed=seed)) for seed in range(1, 5)]
    own = [f"protocol.e6b.tasks=[{','.join(map(str, others))}]", "protocol.d09.min_per_class=5"]
    own += ["protocol.cm1.percentile_sets=5", f"hydra.run.dir={folder / 'run'}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("circuiteval.cli.task.publish", lambda result, folder: None)
        assert run("+protocol=all", *setup, *own) == 0
    return folder / "run"


def within(value, low, high):
    return (low is None or low <= value) and (high is None or value <= high)


@pytest.mark.slow
def test_every_estimate_of_a_whole_run_lies_inside_its_intervals(whole):
    result = load_result(whole)
    assert all(result.metric(each).ci for each in (GATE, "C14.d_prime", "D07.signed_gap", "D09.margin_probe"))
    checked = [(m, ends) for m in result.metrics if m.value is not None for ends in (m.ci, m.ci_templates) if ends]
    assert len(checked) > 140
    assert [m.id for m, (low, high) in checked if not within(m.value, low, high)] == []
    assert all(gate.informative is not None for gate in result.gates if gate.verdict != "undefined")
    eta, epsilon, p = (result.metric(f"C14.{name}") for name in ("eta_squared", "epsilon_squared", "eta_squared_p"))
    assert (eta.ci, epsilon.value) == (None, pytest.approx(1 - (1 - eta.value) * 59 / 54))
    assert 0 < p.value <= 1
    assert result.metric("C14.faithfulness_normalized").ci_templates == result.metric(GATE).ci_templates is not None


@pytest.mark.slow
def test_a_result_against_itself_gives_0_everywhere_and_needs_no_torch(whole, tmp_path):
    blocked = (
        "import sys; sys.modules['torch'] = None; from circuiteval.cli.main import main; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", blocked, "compare", whole, whole, "--output", tmp_path]
    assert subprocess.run(command, capture_output=True).returncode == 0
    table = pd.read_csv(tmp_path / "compare.csv")
    figures = ["difference", "ci_low", "ci_high", "ci_templates_low", "ci_templates_high"]
    assert list(table)[:8] == ["id", "a", "b", *figures]
    assert (table[figures].fillna(0) == 0).all(axis=None)
    metrics = load_result(whole).metrics
    assert table["difference"].notna().tolist() == [metric.value is not None for metric in metrics]
    assert all(low == 0 for low, m in zip(table["ci_low"], metrics, strict=True) if m.ci and m.value is not None)


@pytest.mark.slow
def test_runs_on_the_same_prompts_are_paired_whatever_their_seeds(judge):
    a = judge()
    b = judge([*HEADS, "L2H3"], seed=1)
    comparison = circuiteval.compare(a, b)
    found = comparison.difference(GATE)
    assert (found.method, found.difference) == ("paired", b.metric(GATE).value - a.metric(GATE).value)
    lds = [each.tables["faith.prompts"]["ld_circuit"] for each in (a, b)]
    low, high = comparison.difference("FAITH.ld_circuit").ci
    assert high - low == pytest.approx(2 * 1.96 * (lds[1] - lds[0]).sem(), rel=0.12)
    assert comparison.difference("FAITH.ld_full").ci_templates == (0, 0)
    assert comparison.setup.keys() == {"circuit_hash", "seed"}
    assert (comparison.overlap.jaccard, comparison.overlap.only_b) == (3 / 4, ["L2H3"])
    assert 0.05 < comparison.overlap.random_mean < 0.35
    assert comparison.notes == []


@pytest.mark.slow
def test_runs_on_other_prompts_are_independent_and_it_says_so(judge):
    a = judge()
    b = judge(rows=ROWS[1:])
    comparison = circuiteval.compare(a, b)
    (low, high) = comparison.difference("FAITH.ld_full").ci
    (own_low, own_high) = a.metric("FAITH.ld_full").ci
    assert high - low == pytest.approx(2**0.5 * (own_high - own_low), rel=0.15)
    assert "aren't the same for any metric" in comparison.notes[0]


@pytest.mark.slow
def test_a_result_of_the_release_is_compared_as_far_as_it_can_be(whole):
    comparison = circuiteval.compare(VERSION_1, whole)
    found = comparison.difference(GATE)
    assert (found.method, found.ci_templates) == ("from_intervals", None)
    assert found.ci[0] < found.difference < found.ci[1]
    assert "no replicates" in comparison.notes[0]
    assert comparison.difference("A5.gradient_slope").difference is None
    assert circuiteval.compare(VERSION_1, VERSION_1).difference(GATE).ci == (0, 0)


@pytest.mark.slow
def test_resume_keeps_the_replicates(judge, tmp_path):
    first = judge(output=tmp_path)
    again = judge(output=tmp_path, resume=True)
    assert again.protocols["faith"].reused_from
    assert load_result(tmp_path).replicates[GATE].resampled.tolist() == first.replicates[GATE].resampled.tolist()
    assert (tmp_path / "replaced/1/replicates.npz").is_file()


@pytest.mark.slow
def test_copies_of_five_prompts_dont_narrow_an_interval_and_few_templates_are_said(judge):
    five = [row | {"template": "one"} for row in rows_of(tiny.solved_prompts(n=5))]
    few = judge(rows=five)
    copied = judge(rows=five * 40)
    assert copied.metric(GATE).ci == pytest.approx(few.metric(GATE).ci, abs=1e-4)
    assert copied.metric(GATE).ci_templates is None
    assert "Of the rows, 195 repeated another" in methods_of(copied)
    assert "too few for an interval that holds for others" in methods_of(copied)


@pytest.mark.slow
def test_what_cant_be_compared_is_refused(judge, whole, tmp_path, capsys):
    with pytest.raises(InputError, match="no metric in common: A ran faith, and B ran c22"):
        circuiteval.compare(judge(), judge(protocols="c22"))
    shutil.copytree(whole, tmp_path / "sweep/0")
    assert run("compare", tmp_path / "sweep", whole) == 2
    assert run("compare", tmp_path / "nowhere", whole) == 2
    assert run("compare", whole, whole, "--output", whole / "result.json") == 2
    (tmp_path / "sweep/0/replicates.npz").write_bytes((whole / "replicates.npz").read_bytes()[:999])
    assert run("compare", tmp_path / "sweep/0", whole) == 2
    said = capsys.readouterr().err
    assert all(text in said for text in ("Give one, such as", "There is no result", "Can't write", "is damaged"))


@pytest.mark.slow
def test_a_sweep_over_ablations_gives_values_and_differences(setup, capsys):
    assert (
        run("-m", "+protocol=faith", *setup, "ablation=mean,zero", "seed=0,1", "hydra.sweep.dir=out", "verbose=true")
        == 0
    )
    table = pd.read_csv("out/compare.csv").query("id == @GATE")
    assert table["setting_a"].tolist() == [f"ablation=mean seed={seed}" for seed in (0, 1)]
    expected = circuiteval.compare("out/0", "out/2").difference(GATE)
    assert table.iloc[0][["difference", "ci_low", "ci_high"]].tolist() == pytest.approx(
        [expected.difference, *expected.ci]
    )
    printed = capsys.readouterr().out
    assert f"{expected.a:.3f}" in next(line for line in printed.splitlines() if line.startswith(GATE))
    assert "Differences: ablation=zero seed=0, minus ablation=mean seed=0" in printed


@pytest.mark.slow
def test_a_sweep_says_why_a_gate_has_no_difference(judge, tmp_path, capsys):
    swapped = [row | {"answer": row["wrong"], "wrong": row["answer"]} for row in ROWS]
    for size in (2, 3):
        judge(HEADS[:size], swapped, output=tmp_path / str(size))
    assert run("report", tmp_path, "--verbose") == 0
    assert f"{GATE}: A has no value." in capsys.readouterr().out


@pytest.mark.parametrize(("ci", "held"), [((1e-7, 4e-7), True), ((-4e-7, -1e-7), True), ((1e-4, 4e-4), False)])
def test_rounding_is_no_clear_difference(ci, held):
    assert Difference(GATE, 1, 1 + ci[0], ci[0], ci).holds_zero is held


@pytest.mark.slow
def test_runs_with_different_inline_circuits_or_prompts_are_different_settings(judge, tmp_path, capsys):
    every = [f"L{layer}H{head}" for layer in range(tiny.LAYERS) for head in range(tiny.HEADS)]
    results = [judge(nodes, output=tmp_path / str(i)) for i, nodes in enumerate([every, every[:-1], HEADS[:1]])]
    assert run("report", tmp_path) == 0
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith(GATE))
    assert [word for word in row.split() if word in "PF"] == [r.metric(GATE).verdict[0].upper() for r in results]
    assert "<b>3</b> settings" in (tmp_path / "report.html").read_text()
    assert Sweep([results[0], judge(every, ROWS[1:])]).axes == ["prompts"]
    assert Sweep([results[0], judge(every[1:], seed=1)]).axes == ["circuit", "seed"]


@pytest.mark.slow
def test_two_models_of_one_shape_have_no_overlap():
    def judged(seed):
        given = {"tokenizer": tiny.hf_tokenizer(), "settings": {"baseline.sets": 0}}
        return circuiteval.evaluate(tiny.hf_model("gpt2", seed), HEADS, ROWS[:12], "faith", **given)

    a = judged(0)
    b = judged(1)
    comparison = circuiteval.compare(a, b)
    assert comparison.overlap is None and "The models differ" in comparison.notes[-1]
    recorded(a, model="EleutherAI/pythia-70m", revision="a39f36b")
    recorded(b, model="pythia-70m")
    assert circuiteval.compare(a, b).overlap.jaccard == 1
