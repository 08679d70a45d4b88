"""Writes a result into its folder and reads it back, refusing one that is damaged."""

import json
import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, Field, ValidationError

from circuiteval.core import InputError, shown
from circuiteval.files.writing import LEDGER, as_bytes, own_files, replace_own, write_own
from circuiteval.results.claims import CLAIMS
from circuiteval.results.metric import Metric, ProtocolVerdict
from circuiteval.results.migrations import migrate
from circuiteval.results.record import Caveat, Claim, Pattern, ProtocolInfo, Result, Status
from circuiteval.results.setup import Setup, read_settings
from circuiteval.results.tables import as_csv, column_types, read_replicates, read_table, replicates_bytes, table_hash

SCHEMA_VERSION = 3
RESULT_FILE = "result.json"
REPLICATES_FILE = "replicates.npz"  # from which `compare` makes paired intervals
REPLACED = "replaced"
DEEPEST = 50  # lists and mappings within each other
# These fields have defaults, which would silently take the place of a lost key.
METRIC_KEYS = ["ci", "n", "passes_at", "verdict", "borderline", "baselines", "protocol"]
PROTOCOL_KEYS = ["settings", "error"]


class DamagedResult(InputError):
    """A stored result that can't be read."""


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


def save_result(result: Result, folder: Path, written: dict[str, StoredTable] | None = None) -> None:
    """Write a result into a folder, which becomes its `folder`.

    `written` has the tables that earlier saves put there and that haven't changed since, and gains the others. Such a
    table is written again only if its file was lost or edited.
    """
    written = {} if written is None else written
    # Tables go first, so that a result never names a file that isn't there.
    for name, table in result.tables.items():
        if name not in written or not _is_intact(folder, written[name]):
            written[name] = _write_table(folder, name, table)
    tables = {name: written[name] for name in result.tables}
    if result.replicates:
        replace_own(folder, REPLICATES_FILE, replicates_bytes(result.replicates))
    derived = {"tables": tables, "provenance": result.provenance, "universe": result.universe}
    stored = StoredResult.model_validate(vars(result) | derived)
    record = {"schema_version": SCHEMA_VERSION, **stored.model_dump()}
    replace_own(folder, RESULT_FILE, json.dumps(record, indent=1, allow_nan=False) + "\n")
    result.folder = folder


def _is_intact(folder: Path, stored: StoredTable) -> bool:
    path = folder / stored.file
    return path.is_file() and table_hash(path.read_bytes()) == stored.hash


def _write_table(folder: Path, name: str, table: pd.DataFrame) -> StoredTable:
    content = as_bytes(as_csv(table))
    file = write_own(folder, f"tables/{name}.csv", content).relative_to(folder).as_posix()
    entry = {"file": file, "columns": column_types(table), "rows": len(table), "hash": table_hash(content)}
    return StoredTable.model_validate(entry)


def load_result(path: str | Path, tables: bool = True) -> Result:
    """Read a run's folder, or its `result.json`. `tables=False` leaves out the tables and the resamples."""
    file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    result, stored_tables = read_record(file)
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


def load_results(folder: Path, tables: bool = True) -> tuple[list[Result], list[str]]:
    """Return the results of a run or sweep folder, and a message for each damaged one that was skipped."""
    files = result_files(folder)
    if not files:
        raise InputError(f"There is no {RESULT_FILE} in or below {folder}. Give the folder of a run or sweep.")
    results = []
    skipped = []
    for file in files:
        try:
            results.append(load_result(file, tables))
        except DamagedResult as error:
            skipped.append(f"Skipped: {error}")
    return results, skipped


def read_record(file: Path) -> tuple[Result, dict[str, StoredTable]]:
    """Return a result without its tables, and the entries that name and describe those."""
    if not file.is_file():
        if file.name in own_files(file.parent):
            raise DamagedResult(f"{file} is missing, though circuiteval wrote it. Run that job again.")
        raise InputError(f"There is no result at {file}. Give the folder of a run.")
    with _reading(file):
        record = json.loads(file.read_text(encoding="utf-8-sig"), parse_constant=_finite, parse_float=_finite)
        _check_depth(record)
        version = StoredVersion.model_validate(record).schema_version
    if version > SCHEMA_VERSION:
        raise InputError(
            f"{file} has schema_version {version}, and this circuiteval reads up to "
            f"{SCHEMA_VERSION}. Upgrade circuiteval to open it."
        )
    with _reading(file):
        migrate(record)
        stored = StoredResult.model_validate(record)
        _check_keys(record)
    if stored.config or stored.protocols:  # A sweep's job has neither if its config was refused.
        with _reading(file, "config."):
            read_settings(stored.config)
    with _reading(file, "provenance."):
        setup = Setup.from_provenance(stored.provenance, stored.universe)
        fields = {key: value for key, value in stored if key not in ("provenance", "universe", "tables")}
        result = Result(**fields, setup=setup, folder=file.parent)
        _check_agreement(result)
    return result, stored.tables


def _check_depth(record: Any) -> None:
    """Refuse JSON that isn't a mapping, or is nested too deep for the views to print."""
    if not isinstance(record, dict):
        raise ValueError("it holds no mapping")
    level: list[Any] = [record]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for values in inner for value in values if isinstance(value, dict | list)]
    if level:
        raise ValueError(f"it is nested more than {DEEPEST} deep")


def _check_keys(record: dict[str, Any]) -> None:
    """Refuse a record in which a metric or a protocol has lost a key that has a default."""
    places = [(f"metrics.{index}", metric, METRIC_KEYS) for index, metric in enumerate(record["metrics"])]
    places += [(f"protocols.{name}", info, PROTOCOL_KEYS) for name, info in record["protocols"].items()]
    if lost := [f"{place}.{key}" for place, entry, keys in places for key in keys if key not in entry]:
        raise ValueError(f"{lost[0]} is missing")
    if "circuit_nodes" in record["provenance"] and not record["universe"]:
        raise ValueError("universe is missing")


def _check_agreement(result: Result) -> None:
    """Refuse a result whose parts don't refer to each other."""
    tests = [claim.test for claim in result.claims if claim.test]
    noted = [each.protocol for each in (*result.caveats, *result.method_notes) if each.protocol]
    named = [*result.verdicts, *(metric.protocol for metric in (*result.metrics, *tests)), *noted]
    _require_protocols("protocols", named, result.protocols)
    _require_protocols("verdicts", result.protocols, result.verdicts)
    judged = [name for name, verdict in result.verdicts.items() if verdict != "info"]
    _require_protocols("metrics", judged, {metric.protocol for metric in result.metrics})
    if other := {claim.name for claim in result.claims} - set(CLAIMS):
        raise ValueError(f"claims: {shown(min(other))} is no claim")
    for metric in (*result.metrics, *tests):
        if metric.passes_at and not metric.passes_at.bounds:
            raise ValueError(f"the threshold of {metric.id} has no bound")
    if result.protocols and not result.setup.model:
        raise ValueError("provenance.model is missing")
    if result.config and "circuiteval" not in result.setup.job.versions:
        raise ValueError("provenance.versions.circuiteval is missing")


def _require_protocols(part: str, protocols: Iterable[str], present: Collection[str]) -> None:
    if missing := set(protocols) - set(present):
        raise ValueError(f"{part} has nothing for {shown(min(missing))}")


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
def _reading(file: Path, part: str = "") -> Iterator[None]:
    """Turn any error into a `DamagedResult` that names the file and the cause. `part` goes before a key's name."""
    try:
        yield
    except OSError as error:
        raise DamagedResult(f"{file} can't be read ({error.strerror or error}).") from error
    except Exception as error:
        raise DamagedResult(f"{file} is damaged ({_cause(error, part)}).") from error


def _cause(error: Exception, part: str) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = part + ".".join(map(str, first["loc"]))
        return f"{place} is missing" if first["type"] == "missing" else f"{place}: {first['msg']}"
    if isinstance(error, KeyError):
        return f"{part}{error.args[0]} is missing"
    return "it is nested too deep" if isinstance(error, RecursionError) else str(error)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} isn't a finite number")
    return number
