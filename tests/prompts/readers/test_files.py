import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuiteval.circuits.readers.files import read_circuit
from circuiteval.core.errors import InputError
from circuiteval.files.tables import TableSettings
from circuiteval.prompts.prompt import Prompt
from circuiteval.prompts.readers.files import read_prompts

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
ROW = {"prompt": "ba ko", "answer": " ba", "wrong": " ko"}
ROWS = [
    {**ROW, "counterfactual": "da, ko", "template": "t", "positions": {"S1": 3}},
    {"prompt": 'Say "${x}"', "answer": "01", "wrong": ["NA", "True", "it's", "["], "counterfactual": "Zoë"},
]
EXPECTED = [
    Prompt("ba ko", (" ba",), (" ko",), "da, ko", "t", positions={"S1": 3}),
    Prompt('Say "${x}"', ("01",), ("NA", "True", "it's", "["), "Zoë"),
]
AS_JSON_CELLS = [{k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()} for row in ROWS]
FILES = {
    "lines.jsonl": "\n".join(map(json.dumps, ROWS)),
    "list.json": json.dumps(ROWS, indent=1),
    "listed.json": json.dumps({"prompts": ROWS}),
    "plain.csv": pd.DataFrame(AS_JSON_CELLS).to_csv(index=False),
    "pandas.csv": pd.DataFrame(ROWS).to_csv(),
    "excel.csv": "Prompts;;\r\n" + pd.DataFrame(AS_JSON_CELLS).rename(columns=str.title).to_csv(sep=";"),
    "tabs.tsv": pd.DataFrame(AS_JSON_CELLS).to_csv(sep="\t", index=False),
}


@pytest.fixture
def read(tmp_path):
    def read_saved(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_prompts(tmp_path / name)

    return read_saved


def unnumbered(prompts):
    return [replace(prompt, row=0) for prompt in prompts]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_formats_give_the_same_prompts(read, name, encoding):
    assert unnumbered(read(name, FILES[name], encoding)) == EXPECTED


@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "Анна"), ("mac_roman", "Zoë")])
def test_a_code_page_is_read_once_it_is_named(read, tmp_path, encoding, name):
    with pytest.raises(InputError, match="encoding="):
        read("p.csv", f"prompt,answer,wrong\n{name} met, ba, ko", encoding)
    assert read_prompts(tmp_path / "p.csv", TableSettings(encoding=encoding))[0].text == f"{name} met"


def test_accents_that_are_stored_apart_are_joined_and_offsets_follow():
    row = {"prompt": "Zoe\u0308 met Al", "answer": " Zoe\u0308", "wrong": " Al", "positions": {"A": 0, "B": 9}}
    assert read_prompts([row]) == [Prompt("Zoë met Al", (" Zoë",), (" Al",), positions={"A": 0, "B": 8}, row=1)]


def test_rows_of_a_dataframe_may_have_gaps_and_arrays():
    records = pd.DataFrame(ROWS).to_dict("records")
    records[1] |= {"wrong": np.array(ROWS[1]["wrong"]), "difficulty": pd.NA}
    prompts = read_prompts(records)
    assert unnumbered(prompts) == EXPECTED
    assert [prompt.row for prompt in prompts] == [1, 2]


def test_answers_that_pandas_took_for_numbers_are_refused():
    records = pd.read_csv(io.StringIO("prompt,answer,wrong\nyear 17,45,01")).to_dict("records")
    with pytest.raises(InputError, match="text or a token id"):
        read_prompts(records)


def test_eap_ig_ids(read):
    (prompt,) = read("p.csv", ",clean,corrupted,corrupted_hard,correct_idx,incorrect_idx\n7,a b,a c,a d,12,13.0")
    assert (prompt.text, prompt.counterfactual, prompt.answer, prompt.wrong) == ("a b", "a c", (12,), (13,))
    assert "corrupted_hard" in prompt.notes[0]


@pytest.mark.parametrize("label", ["02", "2"])
def test_eap_ig_years(read, label):
    (prompt,) = read("p.csv", f"clean,corrupted,label\nFrom 1702 to 17,From 1701 to 17,{label}")
    assert prompt.wrong == ("00", "01", "02")
    assert prompt.answer == tuple(f"{year:02d}" for year in range(3, 100))


def test_auto_circuit(read):
    record = {"clean": "a b", "corrupt": "a c", "answers": [" x", 5], "wrong_answers": [6]}
    (prompt,) = read("p.json", json.dumps({"prompts": [record], "word_idxs": {"S": 0, "end": 1}, "seq_labels": []}))
    assert "auto-circuit" in prompt.notes[0]
    assert replace(prompt, notes=()) == Prompt("a b", (" x", 5), (6,), "a c", row=1, token_positions={"S": 0, "END": 1})
    (prompt,) = read("p.json", json.dumps({"prompts": [record], "word_idxs": {"S": 0}}))
    assert prompt.token_positions == {} and "without `end`" in prompt.notes[1]


def test_a_row_may_name_its_family_and_its_fact():
    prompts = read_prompts([{**ROW, "template": "met/ABBA", "family": "met", "fact": 7}, {**ROW, "template": "left"}])
    assert [(prompt.frame, prompt.fact) for prompt in prompts] == [("met", "7"), ("left", None)]


def test_a_name_that_is_misspelt_in_some_rows_is_refused():
    with pytest.raises(InputError, match="Did you mean 'template'"):
        read_prompts([{**ROW, "template": "met"}, {**ROW, "tempate": "left"}])


def test_templates_that_look_alike_are_noted():
    prompts = read_prompts([{**ROW, "template": "met"}, {**ROW, "template": "Met"}])
    assert "look alike" in prompts[0].notes[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({**ROW, "answer": 45}, "Row 2: `answer` holds the number 45"),
        ({**ROW, "answer": True}, "isn't text"),
        ({**ROW, "answer": "#NAME?"}, "spreadsheet error"),
        ({**ROW, "answer": "['6' '8']"}, "valid JSON"),
        ({**ROW, "answer": []}, "empty list"),
        ({**ROW, "answer": [" a", ""]}, "empty entry"),
        ({**ROW, "wrong": None}, "'wrong' is missing"),
        ({**ROW, "prompt": "a\ud800"}, "half of a Unicode"),
        ({**ROW, "clean": "other"}, "both give"),
        ({**ROW, "positions": {"S": 1.5}}, "whole number"),
        ({**ROW, "positions": {"S": True}}, "whole number"),
        ({**ROW, "positions": '{"S": 1, "S": 2}'}, "each name once"),
        ({**ROW, "positions": [1]}, "Map names"),
        ({**ROW, "counterfactul": "x"}, "'counterfactul' could hold the counterfactual"),
        ({**ROW, "difficulty": "brutal"}, "easy, medium, hard"),
        ({**ROW, "difficulty": "Hard"}, "no difficulty in row 1"),
        ("ba ko", "Expected a mapping"),
    ],
)
def test_bad_rows_are_refused(row, message):
    with pytest.raises(InputError, match=message):
        read_prompts([ROW, row])


@pytest.mark.parametrize(("text", "label"), [("From 1745 to 17", "46"), ("From 1799 to 17", "99")])
def test_a_label_that_is_no_usable_start_year_is_refused(text, label):
    with pytest.raises(InputError, match="Row 1"):
        read_prompts([{"clean": text, "label": label}])


GRAPH = {
    "cfg": {"n_layers": 1, "n_heads": 1},
    "nodes": {"input": True, "a0.h0": {"in_graph": True, "score": 1.5}},
    "edges": {"input->a0.h0<q>": {"in_graph": True, "score": 1.0}},
}
SAMPLES = [
    *((read_prompts, name, text) for name, text in FILES.items()),
    (read_circuit, "c.yaml", "model: m\nroles:\n  a: &a {nodes: [L1H1, [2, 3]], at: [END]}\n  b: *a\n"),
    (read_circuit, "c.json", '{"nodes": ["L1H1"], "scores": {"L1H1": 1.5}, "ranked_on": ["ab"]}'),
    (read_circuit, "g.json", json.dumps(GRAPH)),
    (read_circuit, "c.csv", "layer,head,role,at,score\n1,2,a,END,0.5\n3,mlp,b,,1\n"),
    (read_circuit, "c.txt", "a: L1H1, (2, 3)\nMLP 3\n"),
]


def outcome(reader, path):
    try:
        return "read" if reader(path) else "nothing"
    except InputError as error:
        return "refused" if len(str(error)) < 400 + len(str(path)) and "\n" not in str(error) else str(error)


@pytest.mark.slow
@SEEDED
@given(
    st.sampled_from(SAMPLES),
    st.integers(0, 400),
    st.integers(0, 9),
    st.binary(max_size=3) | st.sampled_from([bytes([c]) for c in b"\"'[]{},:;\n*&!-"]),
)
def test_a_damaged_file_is_read_or_refused_in_one_short_line(tmp_path_factory, sample, at, lost, added):
    reader, name, text = sample
    content = text.encode()
    at %= len(content)
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content[:at] + added + content[at + lost :])
    assert outcome(reader, path) in ("read", "refused")


KEYS = [*ROW, "prompts", "positions", "label", "answer_id", "word_idxs", "template", "nodes", "roles", "at"]
KEYS += ["scores", "cfg", "edges", "model", "node", "layer", "head", "score", "role", "ranked_on", "L1H1"]
VALUES = st.recursive(
    st.sampled_from([None, True, 1, -1, 1.5, float("nan"), "", "L1H1", "1.1", " ba", "(1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


@pytest.mark.slow
@SEEDED
@given(
    st.sampled_from([{}, ROW, GRAPH, {"prompts": [ROW]}, {"node": "L1H1"}]),
    st.sampled_from(KEYS),
    VALUES,
    st.booleans(),
)
def test_a_value_of_any_type_is_read_or_refused(tmp_path_factory, base, key, value, listed):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps([base | {key: value}] if listed else base | {key: value}))
    assert {outcome(read_prompts, path), outcome(read_circuit, path)} <= {"read", "refused"}
