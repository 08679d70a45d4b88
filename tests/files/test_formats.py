"""One table, saved by the libraries that people save it with."""

import datetime
import gzip
import json
from dataclasses import replace

import datasets
import openpyxl
import pandas as pd
import pytest

from circuiteval import evaluate, load_result
from circuiteval.circuits.readers.files import read_circuit
from circuiteval.core import InputError, gathered_notes
from circuiteval.facts.datasets import read_facts
from circuiteval.files import json_text, reading
from circuiteval.files.tables import TableSettings
from circuiteval.prompts.readers.files import read_prompts
from tests.protocols.evals.helpers import facts_it_knows

# Twelve rows, so that "10" would sort before "2".
PROMPTS = [{"prompt": f"Zoë {i}", "answer": ["01", "NA"], "wrong": "1e3", "template": "t"} for i in range(12)]
PROMPTS = [row | {"positions": {"A": 1} if i % 2 else {"B": 2}} for i, row in enumerate(PROMPTS)]
FACTS = [{"prompt": f"Zoë {i} is", "answer": "007", "paraphrases": ["a, b", "it's"]} for i in range(12)]
NODES = [{"layer": i, "head": 10, "role": "a", "score": i + 0.5} for i in range(12)]
TABLES = {"prompts": (PROMPTS, read_prompts), "facts": (FACTS, read_facts), "circuit": (NODES, read_circuit)}
SAVERS = {
    "t.parquet": pd.DataFrame.to_parquet,
    "t.xlsx": pd.DataFrame.to_excel,
    "t.csv.gz": pd.DataFrame.to_csv,
    "t.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.lists.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list"))),
} | {
    f"t.{orient}.json": lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
    for orient in ("columns", "index", "split", "table")
}


def comparable(read):
    if isinstance(read, list):
        return [replace(each, row=0) for each in read]
    return read.members, read.roles, read.ranking.scores


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("kind", TABLES)
def test_every_format_gives_the_same_table(tmp_path, kind, name):
    rows, read = TABLES[kind]
    (tmp_path / "plain.json").write_text(json.dumps(rows))
    SAVERS[name](pd.DataFrame(rows), tmp_path / name)
    assert comparable(read(tmp_path / name)) == comparable(read(tmp_path / "plain.json"))


@pytest.mark.parametrize(
    "hold",
    [
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows).set_index("prompt"),
        datasets.Dataset.from_list,
        lambda rows: datasets.DatasetDict(train=datasets.Dataset.from_list(rows)),
        iter,
    ],
)
def test_rows_held_in_python(hold):
    assert read_prompts(hold(PROMPTS)) == read_prompts(PROMPTS)


def test_a_dataframe_with_two_columns_of_one_name_is_refused():
    with pytest.raises(InputError, match="both give"):
        read_prompts(pd.DataFrame([["a", "b", "c", "d"]], columns=["prompt", "answer", "wrong", "answer"]))


def test_several_splits_ask_which(tmp_path):
    parts = {"train": PROMPTS[:7], "test": PROMPTS[7:]}
    (tmp_path / "p.json").write_text(json.dumps(parts))
    with pd.ExcelWriter(tmp_path / "p.xlsx") as book:
        for name, rows in parts.items():
            pd.DataFrame(rows).to_excel(book, sheet_name=name)
    held = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in parts.items()})
    for source in (tmp_path / "p.json", tmp_path / "p.xlsx", held):
        with pytest.raises(InputError, match=r"'train' and 'test'\. Choose one with prompts\.split=NAME"):
            read_prompts(source)
        with pytest.raises(InputError, match="and no 'dev'"):
            read_prompts(source, TableSettings(split="dev"))
        assert comparable(read_prompts(source, TableSettings(split="test"))) == comparable(read_prompts(parts["test"]))


def test_a_column_of_splits_is_chosen_from_in_a_workbook_too(tmp_path):
    rows = [row | {"split": "test" if i > 6 else "train"} for i, row in enumerate(PROMPTS)]
    pd.DataFrame(rows).to_excel(tmp_path / "p.xlsx")
    assert len(read_prompts(tmp_path / "p.xlsx", TableSettings(split="test"))) == 5


def save_book(path, rows, formats=None):
    book = openpyxl.Workbook()
    book.active.append(["What this workbook is about"])
    sheet = book.create_sheet("data")
    for row in rows:
        sheet.append(row)
    for cell, number_format in (formats or {}).items():
        sheet[cell].number_format = number_format
    book.save(path)
    return path


def test_a_sheet_reads_as_it_is_shown(tmp_path):
    rows = [["My years"], [], [None, "Prompt", "Answer", "Wrong", "Made"], [None, "17", 45.0, 1, datetime.date.today()]]
    with gathered_notes() as notes:
        (prompt,) = read_prompts(save_book(tmp_path / "p.xlsx", rows, {"D4": "00"}))
    assert (prompt.row, prompt.answer, prompt.wrong) == (4, ("45",), ("01",))
    assert notes.caveats == ["The workbook's sheet 'data' was read, and not 'Sheet'."]
    circuit = read_circuit(save_book(tmp_path / "c.xlsx", [["node"], [10.1], ["L9H9"]], {"A2": "0.00"}))
    assert list(map(str, circuit.nodes)) == ["L9H9", "L10H10"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [(datetime.date(2024, 3, 1), "is a date"), ("#NAME?", "spreadsheet error"), ("=A1", "'answer' is missing")],
)
def test_a_cell_whose_text_is_lost_is_refused(tmp_path, cell, message):
    with pytest.raises(InputError, match=f"Row 2: .*{message}"):
        read_prompts(save_book(tmp_path / "p.xlsx", [["prompt", "answer", "wrong"], ["a", cell, "b"]]))


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz"])
def test_a_file_that_is_cut_or_too_large_is_refused(tmp_path, name, monkeypatch):
    path = tmp_path / name
    SAVERS[name](pd.DataFrame(PROMPTS), path)
    whole = path.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], b"prompt,answer,wrong\na,b,c"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"isn't a (readable|whole)|empty"):
            read_prompts(path)
    path.write_bytes(whole)
    monkeypatch.setattr(json_text, "MAX_ROWS", 11)
    with pytest.raises(InputError, match="more than 11 rows"):
        read_prompts(path)


def test_the_limit_is_on_what_a_file_unpacks_to(tmp_path, monkeypatch):
    frame = pd.DataFrame({"prompt": [f"{i}{'a' * 30_000}" for i in range(9)]})
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 100_000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(frame.to_csv().encode()))
    frame.to_excel(tmp_path / "t.xlsx")
    frame.to_parquet(tmp_path / "t.parquet")
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 100_000
        with pytest.raises(InputError, match="larger than"):
            read_facts(path)


@pytest.mark.slow
def test_facts_can_be_a_dataframe_or_a_list(tiny_model, tmp_path):
    facts = facts_it_knows(4)
    (tmp_path / "f.json").write_text(json.dumps(facts))
    frame = pd.DataFrame(facts).rename(columns={"answer": "gold"}).assign(checked=[None, 1, None, 2])
    given = [{"protocol.facts": each} for each in (tmp_path / "f.json", facts)]
    given.append({"protocol.facts": frame, "protocol.columns": {"answer": "gold"}})
    results = [evaluate(tiny_model, protocols="boundary", settings=each, output=tmp_path / "out") for each in given]
    assert len({result.metric("boundary.robustness").value for result in results} - {None}) == 1
    assert results[2].metric("boundary.known").value == 1
    assert any("'checked'" in caveat.text for caveat in load_result(tmp_path / "out").caveats)
