"""Uploading offline runs. W&B's client retries for hours, so it gets a process of its own and a deadline."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence

from circuiteval.reporting.tracking.client import SHARED_SERVICE, WandbFailure
from circuiteval.reporting.tracking.offline import OfflineRun

PATIENCE = 30.0  # seconds, before allowing for the number and size of the files
SECONDS_PER_FILE = 0.5
AT_ONCE = 5  # runs; as many as `wandb sync` uploads side by side
SLOWEST_LINE = 500_000  # bytes a second


def sync_command(runs: Sequence[OfflineRun]) -> str:
    return shlex.join(["wandb", "sync", *(str(run.file.parent) for run in runs)])


def sync(runs: Sequence[OfflineRun]) -> list[str]:
    """Returns the runs' URLs. A few go at a time, so that an outage shows as soon in a large sweep as in a small."""
    return [url for start in range(0, len(runs), AT_ONCE) for url in _sync_together(runs[start : start + AT_ONCE])]


def _sync_together(runs: Sequence[OfflineRun]) -> list[str]:
    sizes = [[file.stat().st_size for file in run.file.parent.rglob("*") if file.is_file()] for run in runs]
    deadline = PATIENCE + SECONDS_PER_FILE * max(map(len, sizes)) + sum(map(sum, sizes)) / SLOWEST_LINE
    command = [sys.executable, "-m", "wandb", "sync", *(str(run.file.resolve()) for run in runs)]
    # Its errors show only in what it prints.
    environment = os.environ | {"WANDB_MODE": "online", "WANDB_SILENT": "false", "WANDB_QUIET": "false"}
    environment.pop(SHARED_SERVICE, None)
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=deadline
        )
    except subprocess.TimeoutExpired:
        problem = f"The upload to W&B didn't finish in {deadline:.0f} s."
    else:
        errors = re.findall(r"^wandb: ERROR (?:\[.*?\] )?(.*)", done.stderr, re.MULTILINE)
        if not errors and not done.returncode and all(run.marker.exists() for run in runs):
            return re.findall(r"View run .* at (\S+)$", done.stderr, re.MULTILINE)
        said = errors[0] if errors else done.stderr.strip().rpartition("\n")[2]
        problem = f"The upload to W&B failed: {said.rstrip('.')}."
    for run in runs:
        run.marker.unlink(missing_ok=True)  # it marks a run even when the server refused some of its data
    raise WandbFailure(problem)
