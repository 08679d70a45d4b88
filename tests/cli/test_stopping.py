"""A scheduler's timeout stops a job, and the job resumes when it is queued again."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest
from submitit.core.utils import UncompletedJobError

from circuiteval import load_result
from circuiteval.cli import launch
from circuiteval.protocols.faithfulness import c20_corrupt_restore as c20
from circuiteval.protocols.framework.registry import protocols
from tests.command_line import run

pytestmark = pytest.mark.slow

THREE = ["+protocol=all", "protocol.only=[faith,c20,d04]", "baseline.sets=0"]


@pytest.fixture
def signal_in_c20(monkeypatch):
    """The signal comes once, and its handler raises as submitit's does."""
    before = signal.getsignal(signal.SIGUSR2)

    def arrange(number, raised=None):
        def handler(*arguments):
            raise raised

        def signalled(*arguments):
            monkeypatch.setitem(protocols(), "c20", c20.PROTOCOL)
            assert callable(signal.getsignal(number))
            signal.raise_signal(number)

        signal.signal(signal.SIGUSR2, handler)
        monkeypatch.setitem(protocols(), "c20", replace(c20.PROTOCOL, run=signalled))

    yield arrange
    signal.signal(signal.SIGUSR2, before)


def reused(folder):
    return [name for name, info in load_result(folder).protocols.items() if info.reused_from]


def test_the_last_timeout_stops_the_job_and_fails_no_protocol(setup, signal_in_c20, capsys):
    signal_in_c20(signal.SIGUSR2, UncompletedJobError("Job not requeued because: timed-out too many times."))
    assert run("-m", *setup, *THREE, "hydra.sweep.dir=out") == 1
    result = load_result("out/0")
    assert (result.status, result.error, list(result.verdicts)) == ("interrupted", "Stopped by SIGUSR2.", ["faith"])
    assert "timed-out too many times" in capsys.readouterr().err


def test_a_requeued_job_resumes(setup, signal_in_c20, monkeypatch):
    def requeued(config, sweep_task=launch.sweep_task, **same):
        with pytest.raises(SystemExit):
            sweep_task(config, **same)
        sweep_task(config, **same)

    signal_in_c20(signal.SIGUSR2, SystemExit(-1))
    monkeypatch.setattr(launch, "sweep_task", requeued)
    assert run("-m", *setup, *THREE, "hydra.sweep.dir=out") == 0
    assert reused("out/0") == ["faith"]


def test_a_batch_script_that_slurm_ends_and_restarts_resumes(setup, signal_in_c20, monkeypatch):
    signal_in_c20(signal.SIGTERM)
    assert run(*setup, *THREE) == 130
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert run(*setup, *THREE) == 0
    first, second = sorted(Path("outputs").iterdir())
    assert (load_result(first).error, reused(second)) == ("Stopped by SIGTERM.", ["faith"])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
