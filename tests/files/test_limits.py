"""Small files that unpack to far more than any data set, and brackets nested far too deep."""

import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from circuiteval.circuits import circuit_from_data, read_circuit
from circuiteval.core import InputError
from circuiteval.files.limits import MAX_CELLS
from circuiteval.files.parquet import parquet_records
from circuiteval.prompts.readers.files import read_prompts
from tests.command_line import run

NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
SHARED_STRINGS = (
    '<Override PartName="/xl/strings.xml" '
    'ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"/>'
)
DEEP = "[" * 3000 + "]" * 3000


def assert_refused(path, message):
    assert path.stat().st_size < 100_000
    for read in (read_prompts, read_circuit):
        with pytest.raises(InputError, match=message):
            read(path)


def repeated(text, count):
    return pyarrow.DictionaryArray.from_arrays(np.zeros(count, "int32"), [text])


def save_workbook(path, text, rows):
    """With one shared string in every row."""
    empty = io.BytesIO()
    openpyxl.Workbook().save(empty)
    with zipfile.ZipFile(empty) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        parts = {name: old.read(name).decode() for name in old.namelist()}
        cells = '<row><c t="s"><v>0</v></c></row>' * rows
        parts["xl/worksheets/sheet1.xml"] = f"<worksheet {NAMESPACE}><sheetData>{cells}</sheetData></worksheet>"
        parts["xl/strings.xml"] = f"<sst {NAMESPACE}><si><t>{text}</t></si></sst>"
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(
            "<Override", f"{SHARED_STRINGS}<Override", 1
        )
        for name, part in parts.items():
            new.writestr(name, part)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda: repeated("a" * 45_000, 200_000), "larger than 384 MB"),
        (lambda: pyarrow.ListArray.from_arrays([0, 200_000], repeated("a" * 45_000, 200_000)), "larger than 384 MB"),
        (lambda: pyarrow.ListArray.from_arrays([0, MAX_CELLS + 1], np.zeros(MAX_CELLS + 1, bool)), "10,000,000 cells"),
    ],
)
def test_a_parquet_column_that_repeats_one_value(tmp_path, column, message):
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"prompt": column()}), path, compression="zstd", store_schema=False)
    assert_refused(path, message)


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}])
def test_measuring_a_parquet_file_takes_columns_of_every_kind(options):
    kinds = {"text": "a", "number": 1.5, "lists": [["b"], []], "fields": {"c": "d", "e": [1]}, "none": None}
    table = pyarrow.Table.from_pylist([kinds] * 300)
    table = table.append_column("map", pyarrow.array([[("f", "g")]] * 300, pyarrow.map_("string", "string")))
    saved = io.BytesIO()
    pyarrow.parquet.write_table(table.append_column("category", repeated("h", 300)), saved, **options)
    assert parquet_records(saved.getvalue()) == [kinds | {"map": [("f", "g")], "category": "h"}] * 300


@pytest.mark.slow
def test_a_workbook_that_repeats_one_string(tmp_path):
    save_workbook(tmp_path / "a.xlsx", "a" * 100_000, 12_000)
    assert_refused(tmp_path / "a.xlsx", "larger than 384 MB")


@pytest.mark.parametrize(
    ("name", "start", "unit", "what"),
    [
        ("a.csv.gz", b"prompt,node\n", b",", "cells"),
        ("a.csv.gz", b"prompt,node\n", b"\n", "lines"),
        ("a.json.gz", b"[", b"[],", "cells or values"),
    ],
)
def test_gzip_of_empty_cells_rows_or_lists(tmp_path, name, start, unit, what):
    (tmp_path / name).write_bytes(gzip.compress(start + unit * (MAX_CELLS + 1)))
    assert_refused(tmp_path / name, f"more than 10,000,000 {what}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["circuit=inline", f"circuit.nodes={DEEP}"],
        ["circuit=inline", f"circuit.nodes={'[' * 40}{']' * 40}"],
        ["circuit=file", "circuit.path=deep.yaml"],
        ["circuit=file", "circuit.path=deep.json"],
        ["--config-dir=conf", "circuit=deep"],
    ],
    ids=lambda arguments: arguments[1][:30],
)
def test_deep_brackets_in_a_circuits_nodes(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf" / "circuit").mkdir(parents=True)
    for name in ("deep.yaml", "deep.json", "conf/circuit/deep.yaml"):
        (tmp_path / name).write_text(f'{{"nodes": {DEEP}}}')
    assert run("check", *arguments) == 2
    assert "nested more than 32 deep" in capsys.readouterr().err


def test_deep_lists_in_python():
    with pytest.raises(InputError, match="nested more than 32 deep"):
        circuit_from_data(json.loads("[" * 500 + "]" * 500), "c")
