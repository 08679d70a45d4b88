"""Giving results to W&B, and reading what it has made of them."""

import json
import subprocess
from dataclasses import replace

from wandb.util import get_core_path

from circuiteval.reporting.publish import tracked
from circuiteval.reporting.tracking.receipt import read_receipt, receipt_path
from tests.reporting.helpers import saved


def with_job(result, **changed):
    result.setup = replace(result.setup, job=replace(result.setup.job, **changed))
    return result


def receipt_of(result, folder):
    return read_receipt(receipt_path(result, folder))


def run_ids(server):
    return {each["name"] for each in server.sent("UpsertBucket")}


def uploaded_tables(server):
    return [path for path in server.files if path.endswith(".table.json")]


def logged(result, folder, mode="auto", **settings):
    """Stores a finished result, and gives it to W&B as a job does."""
    result.config["wandb"] = {"mode": mode, "project": None, "entity": None, "text": False, **settings}
    with tracked(saved(result, folder)) as track:
        track(result)
    return result


def run_files(folder, kind="offline-run"):
    return sorted(folder.glob(f"**/wandb/{kind}-*/*.wandb"))


def read_back(run_file):
    """W&B's own reading of an offline run, by the program behind `wandb leet`."""
    flags = ["--no-observability", "--summary", "--json", "--run-file", run_file]
    command = [get_core_path(), "leet", "inspect", *flags, run_file.parents[1]]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout)


def logged_table(run_file, name):
    (file,) = (run_file.parent / "files/media/table").glob(f"{name}_*.table.json")
    table = json.loads(file.read_text(encoding="utf-8"))
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def write_settings(folder, lines):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "settings").write_text(f"[default]\n{lines}\n")
