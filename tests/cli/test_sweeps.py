"""Multiruns: their summary, resuming, and the launchers."""

import shlex
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from circuiteval import evaluate, load_result
from circuiteval.protocols.faithfulness import c20_corrupt_restore as c20
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.registry import protocols
from circuiteval.results.store import load_results
from circuiteval.runner import engines
from tests import command_line, tiny
from tests.command_line import run, write_prompts

SWEEP = ["-m", "+protocol=all", "protocol.only=[faith,c20,d04]", "ablation=mean,zero,resample"]
SHORT_SWEEP = ["-m", "+protocol=c20", "ablation=mean,resample"]

# Stops for good in the second job, once its first two protocols have finished.
STALLING = """
import sys, time
from circuiteval.cli.main import main
from circuiteval.protocols.framework.context import RunContext

compare = RunContext.compare
def stall(context, *kinds):
    if context.ablation.name == "zero" and "c20" in context.done:
        print("stalled", flush=True)
        time.sleep(300)
    return compare(context, *kinds)
RunContext.compare = stall
sys.exit(main(sys.argv[1:]))
"""


def summary(folder):
    return pd.read_csv(Path(folder) / "summary.csv")


def reused(folder):
    return [[name for name, info in r.protocols.items() if info.reused_from] for r in load_results(Path(folder))[0]]


@pytest.mark.slow
def test_a_sweep_loads_the_model_once_and_says_what_each_verdict_depends_on(setup, monkeypatch, capsys):
    loads = []
    load = engines.load_model
    monkeypatch.setattr(engines, "_latest", {})
    monkeypatch.setattr(engines, "load_model", lambda *arguments: loads.append(1) or load(*arguments))
    varied = ["protocol.faith.faithfulness=0.01,99", "-m", "ablation=mean,zero", "hydra.sweep.dir=out"]
    fixed = [
        "protocol.only=[faith,c20]",
        "protocol.c20.threshold=0.01",
        "protocol.faith.completeness=99",
        "baseline.sets=0",
        "circuit.nodes=[M0,M1,M2,L0H0,L0H1,L0H2,L0H3]",
    ]
    assert run("+protocol=all", *setup, *fixed, *varied) == 0
    assert loads == [1]
    table = summary("out")
    assert dict(table.dropna(subset="survival")[["metric", "survival"]].values) == {
        "FAITH.normalized": "depends on protocol.faith.faithfulness",
        "FAITH.damage": "fails everywhere",
        "C20.corrupt_restore": "holds everywhere",
    }
    assert len(table) == 4 * len(load_result("out/0").metrics)
    assert "C20 holds everywhere" in capsys.readouterr().out
    assert len({result.setup.job.sweep for result in load_results(Path("out"))[0]}) == 1


@pytest.mark.slow
def test_patterns_join_jobs_only_under_one_ablation(setup, capsys):
    thresholds = ["protocol.c20.threshold=99", "protocol.d04.threshold=1e-9", "circuit.nodes=[M0,M1,M2,L0H0]"]
    varied = ["protocol.only=[c20],[d04]", "ablation=mean,zero", "hydra.sweep.dir=out"]
    assert run("-m", "+protocol=all", *setup, *thresholds, *varied, "baseline.sets=0", "verbose=true") == 0
    assert {pattern.outcome for pattern in load_result("out/0").patterns} == {"unknown"}
    printed = capsys.readouterr().out
    assert all(f"ablation={name}: necessary but insufficient" in printed for name in ("mean", "zero"))


@pytest.mark.slow
def test_a_job_that_fails_doesnt_stop_the_others(setup, monkeypatch, capsys):
    original = c20.PROTOCOL.run
    broken = replace(c20.PROTOCOL, run=lambda context, *rest: 1 / (context.seed - 1) and original(context, *rest))
    monkeypatch.setitem(protocols(), "c20", broken)
    assert run("-m", "+protocol=c20", "protocol.threshold=99", "seed=0,1,2", *setup, "hydra.sweep.dir=out") == 1
    gates = summary("out").query("metric == 'C20.corrupt_restore'")
    assert gates["status"].tolist() == ["ok", "error", "ok"]
    assert set(gates["survival"]) == {"fails in 2, unknown in 1"}
    assert "ZeroDivisionError" in capsys.readouterr().out
    assert run("-m", "+protocol=faith", "prompts.n=99,24", *setup, "hydra.sweep.dir=out") == 2
    assert summary("out").groupby("job")["status"].first().tolist() == ["invalid", "ok"]


def swept(sweep, model, folder):
    """Run a sweep in this process, without its pages, and return its folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("circuiteval.cli.task.publish", lambda result, folder: None)
        patch.setattr("circuiteval.reporting.publish.publish_sweep", lambda sweep, folder, skipped: None)
        assert run(*sweep, *command_line.setup(model, folder), f"hydra.sweep.dir={folder / 'out'}") == 0
    return folder / "out"


@pytest.fixture(scope="module")
def unbroken(tiny_model, tmp_path_factory):
    return swept(SWEEP, tiny_model, tmp_path_factory.mktemp("unbroken"))


@pytest.fixture(scope="module")
def serial(tiny_model, tmp_path_factory):
    return swept(SHORT_SWEEP, tiny_model, tmp_path_factory.mktemp("serial"))


def killed(arguments):
    with subprocess.Popen([sys.executable, "-c", STALLING, *arguments], stdout=subprocess.PIPE, text=True) as process:
        assert "stalled\n" in process.stdout
        process.kill()


def interrupted(arguments):
    """Send Ctrl-C's signal at the point where STALLING stops."""
    compare = RunContext.compare

    def interrupting(context, *kinds):
        if context.ablation.name == "zero" and "c20" in context.done:
            signal.raise_signal(signal.SIGINT)
        return compare(context, *kinds)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(RunContext, "compare", interrupting)
            assert run(*arguments) == 130
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "status"), [(killed, "running"), (interrupted, "interrupted")])
def test_a_sweep_that_was_stopped_resumes_to_the_same_results(setup, unbroken, capsys, stop, status):
    stop([*SWEEP, *setup])
    (stopped,) = Path("outputs").iterdir()
    assert load_result(stopped / "1").status == status

    assert run(*SWEEP, *setup, "resume=true", "hydra.sweep.dir=resumed") == 0
    assert reused("resumed") == [["faith", "c20", "d04"], ["faith", "c20"], []]
    assert capsys.readouterr().err.count("Reusing") == 5
    pd.testing.assert_frame_equal(summary("resumed"), summary(unbroken), atol=1e-5)
    resumed = load_result("resumed/1")
    for name, table in load_result(unbroken / "1").tables.items():
        pd.testing.assert_frame_equal(resumed.tables[name], table, atol=1e-5)


@pytest.mark.slow
def test_nothing_stale_is_reused(setup, tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.api.publish", lambda result, folder: None)
    model = tiny.save_model(tmp_path / "own")

    def resumed(settings=(), circuit=("L0H1", "L1H2", "L2H0"), ablation="mean"):
        settings = {"resume": True, "baseline.sets": 4, **dict(settings)}
        result = evaluate("own", list(circuit), "prompts.jsonl", "c20", ablation, settings=settings, output="out")
        return result.protocols["c20"].reused_from is not None

    assert not resumed()
    first = load_result("out").metrics
    assert resumed({"batch_size": 7})
    assert not resumed(ablation="zero")
    assert not resumed(circuit=["L0H0"])
    changes = {
        "seed": 1,
        "model.bos": False,
        "model.dtype": "bfloat16",
        "circuit.universe": "heads_and_mlps",
        "protocol.threshold": 0.1,
        "baseline.sets": 2,
        "prompts.n": 20,
    }
    for key, value in changes.items():
        assert not resumed({key: value}), key
    assert run("+protocol=c20", *setup, "model.name=own", "resume=true", "circuit.at=[END]", "hydra.run.dir=out") == 0
    assert reused("out") == [[]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(protocols(), "c20", replace(c20.PROTOCOL, version=99))
        assert not resumed()
    assert run("+protocol=c20", *setup, "model.name=own", "resume=true", "hydra.run.dir=out") == 0
    assert reused("out") == [["c20"]]
    write_prompts(Path("prompts.jsonl"), tiny.solved_prompts(seed=3))
    assert not resumed()
    assert load_result("out").metrics[0].value != first[0].value
    tiny.save_model(model, seed=1)
    assert not resumed()


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["parallel", "submitit_local"])
def test_a_launcher_gives_a_serial_runs_results(setup, serial, launcher, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert run(*SHORT_SWEEP, *setup, f"hydra/launcher={launcher}", "hydra.sweep.dir=apart") == 0
    pd.testing.assert_frame_equal(summary("apart"), summary(serial), atol=1e-5)
    assert load_result("apart/1").caveats == load_result(serial / "1").caveats
    assert Path("apart/1/report.html").is_file()


def test_the_slurm_launcher_is_ready(capsys):
    assert run("+protocol=c20", "hydra/launcher=slurm", "--cfg", "hydra") == 0
    assert "SlurmLauncher" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "overrides", "axis", "jobs"),
    [("ablations", ["protocol.only=[c20]"], "ablation", 7), ("seeds", ["+protocol=c20", "seed=3,4"], "seed", 2)],
)
def test_a_preset_sweeps_and_can_be_narrowed(setup, preset, overrides, axis, jobs):
    assert run(f"+sweeps={preset}", *setup, *overrides, "hydra.sweep.dir=out") == 0
    table = summary("out")
    assert table["job"].nunique() == table[axis].nunique() == jobs
    command = load_result("out/1").setup.job.command
    assert run(*shlex.split(command)[3:], "hydra.run.dir=again") == 0
    assert load_result("again").metrics == load_result("out/1").metrics


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["circuits", "models"])
def test_the_other_presets_compose(preset, capsys):
    assert run(f"+sweeps={preset}", "--cfg", "job") == 0
    assert f"name: {'all' if preset == 'circuits' else 'evals'}" in capsys.readouterr().out
