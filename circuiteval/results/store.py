"""`result.json` and the tables beside it."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, Field, ValidationError

from circuiteval.core import InputError
from circuiteval.files.atomic import as_bytes
from circuiteval.files.own_files import LEDGER, own_files, replace_own, write_own
from circuiteval.results.conclusions import Claim, Pattern
from circuiteval.results.intact import check_agreement, check_depth, check_keys
from circuiteval.results.metric import Metric, ProtocolVerdict
from circuiteval.results.migrations import migrate
from circuiteval.results.protocol_info import ProtocolInfo
from circuiteval.results.record import Caveat, Result, Status
from circuiteval.results.replicates_file import REPLICATES_FILE, read_replicates, replicates_bytes
from circuiteval.results.settings import read_settings
from circuiteval.results.setup import Setup
from circuiteval.results.tables import as_csv, column_types, read_table, table_hash

SCHEMA_VERSION = 3
RESULT_FILE = "result.json"
REPLACED = "replaced"


class DamagedResult(InputError):
    """A stored result that can't be read."""


class NewerResult(InputError):
    """A result in a format that a later circuiteval wrote."""


class StoredTable(BaseModel):
    file: str = Field(pattern=r"^tables/[^/\\]+$")
    columns: dict[str, Literal["bool", "int", "float", "text"]]
    rows: int | None  # None where it wasn't recorded, and so can't be checked
    hash: str | None


class StoredVersion(BaseModel):
    schema_version: int = Field(ge=1, strict=True)


class StoredResult(BaseModel):
    """`result.json`. A field that it doesn't know, at any depth, is passed over."""

    status: Status
    error: str | None
    choices: dict[str, str | None]
    verdicts: dict[str, ProtocolVerdict]
    metrics: list[Metric]
    caveats: list[Caveat]
    patterns: list[Pattern]
    protocols: dict[str, ProtocolInfo]
    tables: dict[str, StoredTable]
    config: dict[str, Any]
    provenance: dict[str, Any]
    universe: str | None
    arguments: list[str] | None
    claims: list[Claim]
    method_notes: list[Caveat]


def save_result(result: Result, folder: Path) -> None:
    """Write a result into a folder, which becomes its `folder`."""
    # Tables go first, so that a result never names a file that isn't there.
    tables = {}
    for name, table in result.tables.items():
        content = as_bytes(as_csv(table))
        file = write_own(folder, f"tables/{name}.csv", content).relative_to(folder).as_posix()
        tables[name] = {"file": file, "columns": column_types(table), "rows": len(table), "hash": table_hash(content)}
    if result.replicates:
        replace_own(folder, REPLICATES_FILE, replicates_bytes(result.replicates))
    derived = {"tables": tables, "provenance": result.provenance, "universe": result.universe}
    stored = StoredResult.model_validate(vars(result) | derived)
    record = {"schema_version": SCHEMA_VERSION, **stored.model_dump()}
    replace_own(folder, RESULT_FILE, json.dumps(record, indent=1, allow_nan=False) + "\n")
    result.folder = folder


def load_result(path: str | Path, tables: bool = True) -> Result:
    """Read a run's folder, or its `result.json`. `tables=False` leaves out the tables and the resamples."""
    file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    result, stored_tables = _read_record(file)
    if tables:
        result.tables = {name: _whole_table(file.parent, stored) for name, stored in stored_tables.items()}
        if (replicates := file.with_name(REPLICATES_FILE)).is_file():
            with _reading(replicates):
                result.replicates = read_replicates(replicates)
    return result


def result_files(folder: Path) -> list[Path]:
    """Return every `result.json` at or below a folder, apart from replaced ones, with a sweep's jobs in order.

    One that was written and has been lost is among them, so that no sweep silently lacks a job.
    """
    written = {file.with_name(RESULT_FILE) for file in folder.rglob(LEDGER) if RESULT_FILE in own_files(file.parent)}
    files = [file for file in {*folder.rglob(RESULT_FILE), *written} if REPLACED not in file.relative_to(folder).parts]
    return sorted(files, key=lambda file: [part.zfill(8) for part in file.parent.parts])


def load_results(folder: Path) -> tuple[list[Result], list[str]]:
    """Return the results of a run or sweep folder, and a message for each damaged one that was skipped."""
    files = result_files(folder)
    if not files:
        raise InputError(f"There is no {RESULT_FILE} in or below {folder}. Give the folder of a run or sweep.")
    results = []
    skipped = []
    for file in files:
        try:
            results.append(load_result(file))
        except DamagedResult as error:
            skipped.append(f"Skipped: {error}")
    return results, skipped


def table_files(folder: Path) -> list[str]:
    """Return the files of the tables that a folder's result names, or refuse it as `load_result` does."""
    _, tables = _read_record(folder / RESULT_FILE)
    return [table.file for table in tables.values()]


def _read_record(file: Path) -> tuple[Result, dict[str, StoredTable]]:
    """Return a result without its tables, and the entries that describe those."""
    if not file.is_file():
        if file.name in own_files(file.parent):
            raise DamagedResult(f"{file} is missing, though circuiteval wrote it. Run that job again.")
        raise InputError(f"There is no result at {file}. Give the folder of a run.")
    with _reading(file):
        record = json.loads(file.read_text(encoding="utf-8-sig"), parse_constant=_finite, parse_float=_finite)
        check_depth(record)
        version = StoredVersion.model_validate(record).schema_version
        if version > SCHEMA_VERSION:
            raise NewerResult(
                f"{file} has schema_version {version}, and this circuiteval reads up to "
                f"{SCHEMA_VERSION}. Upgrade circuiteval to open it."
            )
        migrate(record)
        stored = StoredResult.model_validate(record)
        check_keys(record)
        if stored.config or stored.protocols:  # A sweep's job has neither if its config was refused.
            with _inside("config"):
                read_settings(stored.config)
        with _inside("provenance"):
            setup = Setup.from_provenance(stored.provenance, stored.universe)
        fields = {key: value for key, value in stored if key not in ("provenance", "universe", "tables")}
        result = Result(**fields, setup=setup, folder=file.parent)
        check_agreement(result)
    return result, stored.tables


def _whole_table(folder: Path, stored: StoredTable) -> pd.DataFrame:
    """Read a table, and refuse one that was cut short or edited."""
    path = folder / stored.file
    with _reading(path):
        table = read_table(path, stored.columns)
        if stored.rows not in (None, len(table)):
            raise ValueError(f"it has {len(table):,} rows of the {stored.rows:,} that were stored")
        if stored.hash not in (None, table_hash(path.read_bytes())):
            raise ValueError("its cells aren't those that were stored")
    return table


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    """Turn any error in reading a file into a `DamagedResult` that names the file and the cause."""
    try:
        yield
    except NewerResult:
        raise
    except OSError as error:
        raise DamagedResult(f"{file} can't be read ({error.strerror or error}).") from error
    except Exception as error:
        raise DamagedResult(f"{file} is damaged ({_cause(error)}).") from error


@contextmanager
def _inside(key: str) -> Iterator[None]:
    """Put `key` before the place of a fault in that part of the record."""
    try:
        yield
    except (ValidationError, KeyError) as error:
        raise ValueError(f"{key}.{_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return f"{place} is missing" if first["type"] == "missing" else f"{place}: {first['msg']}"
    if isinstance(error, KeyError):
        return f"{error.args[0]} is missing"
    return "it is nested too deep" if isinstance(error, RecursionError) else str(error)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} isn't a finite number")
    return number
