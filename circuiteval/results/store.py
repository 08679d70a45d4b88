"""`result.json` and the tables beside it."""

import csv
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from circuiteval.core.errors import InputError
from circuiteval.files.atomic import write_atomically
from circuiteval.results.metric import Baseline, Metric, Threshold, Verdict
from circuiteval.results.record import SCHEMA_VERSION, Caveat, Pattern, ProtocolInfo, Result, Status
from circuiteval.results.tables import read_table, write_table

RESULT_FILE = "result.json"
REPLACED = "replaced"
RUN_FILES = (RESULT_FILE, "tables", "ranking.json", "traceback.txt", "report.html", "figures", "wandb")


class DamagedResult(InputError):
    """A stored result that can't be read."""


class NewerResult(InputError):
    """A result in a format that a later circuiteval wrote."""


def save_result(result: Result, folder: Path) -> None:
    # Tables go first, so that a result never names a file that isn't there.
    tables = {}
    for name, table in result.tables.items():
        file = f"tables/{name}.csv"
        tables[name] = {"file": file, "columns": write_table(folder / file, table)}
    record = {
        "schema_version": SCHEMA_VERSION,
        "status": result.status,
        "error": result.error,
        "choices": result.choices,
        "verdicts": result.verdicts,
        "metrics": [asdict(metric) for metric in result.metrics],
        "caveats": [asdict(caveat) for caveat in result.caveats],
        "patterns": [asdict(pattern) for pattern in result.patterns],
        "protocols": {name: asdict(info) for name, info in result.protocols.items()},
        "tables": tables,
        "config": result.config,
        "provenance": result.provenance,
    }
    write_atomically(folder / RESULT_FILE, json.dumps(record, indent=1, allow_nan=False) + "\n")
    result.folder = folder


def set_aside(folder: Path) -> None:
    """Moves an earlier run's files out of a folder that is used again, so that nothing is lost or mixed."""
    if (folder / RESULT_FILE).is_file():
        earlier = folder / REPLACED
        home = earlier / str(len(list(earlier.glob("*"))) + 1)
        home.mkdir(parents=True, exist_ok=True)
        for name in RUN_FILES:
            if (folder / name).exists():
                (folder / name).rename(home / name)


def load_result(path: str | Path, tables: bool = True) -> Result:
    """Reads a run's folder, or its `result.json`."""
    file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no result at {file}. Give the folder of a run.")
    try:
        record = json.loads(file.read_text(encoding="utf-8-sig"), parse_constant=_refuse_constant)
        if record["schema_version"] > SCHEMA_VERSION:
            raise NewerResult(
                f"{file} has schema_version {record['schema_version']}, and this circuiteval reads up to "
                f"{SCHEMA_VERSION}. Upgrade circuiteval to open it."
            )
        return _result(record, file.parent, tables)
    except NewerResult:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError, csv.Error) as error:
        raise DamagedResult(f"{file} is damaged ({type(error).__name__}: {error}).") from error


def result_files(folder: Path) -> list[Path]:
    """Every result at or below a folder that hasn't been set aside, with a sweep's jobs in their order."""
    files = [file for file in folder.rglob(RESULT_FILE) if REPLACED not in file.relative_to(folder).parts]
    return sorted(files, key=lambda file: [part.zfill(8) for part in file.parent.parts])


def load_results(folder: Path) -> tuple[list[Result], list[str]]:
    """The results of a run or sweep folder, and a message for each damaged one that was skipped."""
    files = result_files(folder)
    if not files:
        raise InputError(f"There is no {RESULT_FILE} in or below {folder}. Give the folder of a run or sweep.")
    results, skipped = [], []
    for file in files:
        try:
            results.append(load_result(file))
        except DamagedResult as error:
            skipped.append(f"Skipped: {error}")
    return results, skipped


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} isn't strict JSON")


def _result(record: dict[str, Any], folder: Path, tables: bool) -> Result:
    if record["status"] not in get_args(Status) or not set(record["verdicts"].values()) <= set(get_args(Verdict)):
        raise ValueError("unknown status or verdict")
    stored = record["tables"] if tables else {}
    for entry in stored.values():
        if Path(entry["file"]).parent != Path("tables"):
            raise ValueError(f"the table {entry['file']} lies outside tables/")
    return Result(
        status=record["status"],
        error=record["error"],
        choices=dict(record["choices"]),
        verdicts=record["verdicts"],
        metrics=[_metric(entry) for entry in record["metrics"]],
        caveats=[Caveat(**entry) for entry in record["caveats"]],
        patterns=[Pattern(**entry) for entry in record["patterns"]],
        protocols={name: ProtocolInfo(**entry) for name, entry in record["protocols"].items()},
        config=dict(record["config"]),
        provenance=dict(record["provenance"]),
        tables={name: read_table(folder / entry["file"], entry["columns"]) for name, entry in stored.items()},
        folder=folder,
    )


def _metric(entry: dict[str, Any]) -> Metric:
    random = entry["baseline"]
    if random is not None:
        random = Baseline(**{**random, "values": tuple(random["values"]), "passes": tuple(random["passes"])})
    metric = Metric(**{**entry, "ci": entry["ci"] and tuple(entry["ci"]), "baseline": random})
    numbers = [metric.value, *(metric.ci or ())]
    if metric.verdict not in get_args(Verdict) or not all(isinstance(x, int | float | None) for x in numbers):
        raise ValueError(f"{metric.id} has no valid value or verdict")
    if metric.threshold is not None:
        Threshold.parse(metric.threshold)
    return metric
