"""The built wheel works away from the checkout."""

import os
import subprocess
import sys

import pytest

from circuiteval import load_result
from circuiteval.core.paths import ROOT
from tests.command_line import setup


@pytest.mark.slow
def test_the_wheel_runs_a_protocol_a_preset_and_a_report(tiny_model, tmp_path):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python("-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", str(ROOT))
    python(
        "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *map(str, tmp_path.glob("dist/*.whl"))
    )
    where = python("-c", "from circuiteval.core.paths import CONF, SWEEPS, DATA; print(CONF, SWEEPS, DATA)")
    assert where.count(str(tmp_path / "site" / "circuiteval")) == 3

    overrides = ["+sweeps=seeds", "seed=0,1", "protocol.only=[c20,ri3b]", *setup(tiny_model, tmp_path)]
    python("-m", "circuiteval", *overrides, "hydra.sweep.dir=sweep")
    assert [result.status for result in load_result(tmp_path / "sweep")] == ["ok", "ok"]
    (tmp_path / "sweep" / "report.html").unlink()
    python("site/bin/circuiteval", "report", "sweep")
    assert "RI3b.boundary_sweep" in (tmp_path / "sweep" / "report.html").read_text()
