"""The built wheel works away from the checkout."""

import os
import subprocess
import sys

from circuiteval import load_result
from circuiteval.core.paths import ROOT
from tests.command_line import setup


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

    overrides = setup(tiny_model, tmp_path)
    python("-m", "circuiteval", "+protocol=c20", *overrides, "hydra.run.dir=run")
    assert load_result(tmp_path / "run").status == "ok"
    python(
        "-m", "circuiteval", "+sweeps=seeds", "seed=0,1", "protocol.only=[ri3b]", *overrides, "hydra.sweep.dir=sweep"
    )
    (tmp_path / "sweep" / "report.html").unlink()
    python("site/bin/circuiteval", "report", "sweep")
    assert "RI3b.boundary_sweep" in (tmp_path / "sweep" / "report.html").read_text()
