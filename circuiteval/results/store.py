"""`result.json` and the tables beside it."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from pydantic import BaseModel, Field, ValidationError

from circuiteval.core import InputError
from circuiteval.files.atomic import write_atomically
from circuiteval.results.metric import Metric, Verdict
from circuiteval.results.migrations import from_version_1
from circuiteval.results.record import SCHEMA_VERSION, Caveat, Claim, Pattern, ProtocolInfo, Result, Status
from circuiteval.results.replicates_file import REPLICATES_FILE, read_replicates, write_replicates
from circuiteval.results.tables import as_csv, column_types, read_table

RESULT_FILE = "result.json"
REPLACED = "replaced"
RUN_FILES = (RESULT_FILE, REPLICATES_FILE, "tables", "traceback.txt", "report.html", "figures", "wandb")


class DamagedResult(InputError):
    """A stored result that can't be read."""


class NewerResult(InputError):
    """A result in a format that a later circuiteval wrote."""


class StoredTable(BaseModel):
    file: str = Field(pattern=r"^tables/[^/\\]+$")
    columns: dict[str, str]


class StoredResult(BaseModel):
    """`result.json`. A field that it doesn't know, at any depth, is passed over."""

    status: Status
    error: str | None
    choices: dict[str, str | None]
    verdicts: dict[str, Verdict]
    metrics: list[Metric]
    caveats: list[Caveat]
    patterns: list[Pattern]
    protocols: dict[str, ProtocolInfo]
    tables: dict[str, StoredTable]
    config: dict[str, Any]
    provenance: dict[str, Any]
    universe: str | None = None
    arguments: list[str] | None = None
    claims: list[Claim] = []


def save_result(result: Result, folder: Path) -> None:
    # Tables go first, so that a result never names a file that isn't there.
    tables = {}
    for name, table in result.tables.items():
        file = f"tables/{name}.csv"
        write_atomically(folder / file, as_csv(table))
        tables[name] = StoredTable(file=file, columns=column_types(table))
    if result.replicates:
        write_replicates(folder / REPLICATES_FILE, result.replicates)
    stored = StoredResult.model_validate(vars(result) | {"tables": tables})
    record = {"schema_version": SCHEMA_VERSION, **stored.model_dump()}
    write_atomically(folder / RESULT_FILE, json.dumps(record, indent=1, allow_nan=False) + "\n")
    result.folder = folder


def set_aside(folder: Path, emitted: Mapping[str, Sequence[str]], planned: Iterable[str] = ()) -> list[Path]:
    """Moves an earlier run's files out of a folder that is used again, so that nothing is lost or mixed.

    `emitted` has each protocol's own files. A user's file of such a name stays, unless one of the `planned`
    protocols would overwrite it. Returns where those went.
    """
    earlier = set(RUN_FILES if (folder / RESULT_FILE).is_file() else ())
    with suppress(InputError):
        earlier.update(file for name in load_result(folder, tables=False).protocols for file in emitted.get(name, ()))
    in_the_way = {file for name in planned for file in emitted.get(name, ()) if (folder / file).exists()} - earlier
    home = folder / REPLACED / str(len(list((folder / REPLACED).glob("*"))) + 1)
    for name in earlier | in_the_way:
        if (folder / name).exists():
            home.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(home / name)
    return [home / name for name in sorted(in_the_way)]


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
        if record["schema_version"] == 1:
            from_version_1(record)
        stored = StoredResult.model_validate(record)
        read = {n: read_table(file.parent / each.file, each.columns) for n, each in stored.tables.items() if tables}
        beside = file.parent / REPLICATES_FILE
        replicates = read_replicates(beside) if tables and beside.is_file() else {}
        return replace(Result(**dict(stored)), tables=read, replicates=replicates, folder=file.parent)
    except NewerResult:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        raise DamagedResult(f"{file} is damaged ({'.'.join(map(str, first['loc']))}: {first['msg']}).") from error
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
        csv.Error,
        EOFError,
        BadZipFile,
    ) as error:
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
