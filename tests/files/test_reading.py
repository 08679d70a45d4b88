import csv
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from circuiteval.core.errors import InputError
from circuiteval.files import json_text, limits, reading
from circuiteval.files.layouts import TableKind
from circuiteval.files.reading import decode, read_json, read_text, read_yaml
from circuiteval.files.tables import read_table

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def read_rows(path, required, aliases=None):
    columns = {name: [alias for alias, to in (aliases or {}).items() if to == name] for name in required}
    return read_table(path, TableKind("rows", columns, required)).rows


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_text(saved, encoding, newline):
    text = "Zoë’s café\n€5\n"
    assert read_text(saved(text.replace("\n", newline).encode(encoding))) == text


@pytest.mark.parametrize(
    ("word", "encoding", "byte"),
    [("Анна", "cp1251", "C0"), ("café", "mac_roman", "8E"), ("Zoë", "cp1252", "EB"), ("日本", "shift_jis", "93")],
)
def test_text_that_is_not_unicode_is_refused_until_its_encoding_is_named(saved, word, encoding, byte):
    path = saved(f"name\r\n{word}\r\n".encode(encoding))
    with pytest.raises(InputError, match=rf"isn't text in Unicode: line 2 has the byte 0x{byte}.*prompts\.encoding="):
        read_text(path)
    assert read_text(path, encoding) == f"name\n{word}\n"


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"PK\x03\x04\x14\x00", None, "zero bytes"),
        (b"text", "windows", "Unknown encoding 'windows'"),
        (b"text", "base64", "Unknown encoding 'base64'"),
        (b"\x98", "cp1251", "isn't text in cp1251: line 1 has the byte 0x98"),
    ],
)
def test_a_binary_file_and_a_wrong_encoding_are_refused(saved, content, encoding, message):
    with pytest.raises(InputError, match=message):
        read_text(saved(content), encoding)


@pytest.mark.slow
@SEEDED
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
def test_valid_utf_8_is_never_taken_for_another_encoding(text):
    assert decode(text.encode()) == text


def test_a_missing_file_a_folder_and_a_huge_file_are_refused(saved, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no file"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="folder"):
        read_text(tmp_path)
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 10)
    assert read_text(saved("x" * 10)) == "x" * 10
    with pytest.raises(InputError, match="larger"):
        read_text(saved("x" * 11))


def test_yaml_scalars_stay_text(saved):
    read = read_yaml(saved("a: [10.10, 01, no, null, 2024-01-01, '${oc.env:HOME}']\nb:\n1: x"))
    assert read == {"a": ["10.10", "01", "no", "null", "2024-01-01", "${oc.env:HOME}"], "b": "", "1": "x"}


def test_yaml_aliases_and_merges_work(saved):
    read = read_yaml(saved("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}\nc: [*a]"))
    assert read == {"a": {"x": "1", "y": "2"}, "b": {"x": "1", "y": "3"}, "c": [{"x": "1", "y": "2"}]}
    assert read_yaml(saved("[&a x, *a, &a y, *a, {'<<': z}]")) == ["x", "x", "y", "y", {"<<": "z"}]


def alias_chain(length, width):
    links = (f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * width)}]" for i in range(length))
    return "\n".join(["a0: &a0 [x]", *links])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "Line 3: The key 'a' appears twice"),
        ("[" * 100_000, "nested"),
        (alias_chain(12, 10), "aliases expanded"),
        (alias_chain(50, 1), "nested"),
        ("a: &a [*a]", "anchor"),
        ("a: !!python/object:collections.Counter {}", "tag"),
        ("a: 1\n---\nb: 2", "several YAML documents"),
        ("a: {x}: y\n\tb", "Invalid YAML"),
        ("{[a]: b}", "key is a list"),
        ("# only a comment", "empty"),
        ("a: \x01", "control character"),
        ("#" * (limits.MAX_YAML_CHARACTERS + 1), "at most"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_yaml_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_yaml(saved(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1, "a": 2}', "twice"),
        ("[" * 100_000, "nested"),
        ("[" * 33 + "]" * 33, "nested"),
        ('{"a": 1}\n{"a": 2}', "Line 2"),
        ('{\n"a": 1,}', "line 2"),
        ("9" * 5000, "too long"),
        (" ", "empty"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_json_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_json(saved(text))


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('fact,answer\n"a, b", 01\nc,NA\n', [2, 3]),
        ("Fact;ANSWER \r\na, b; 01\r\nc;NA", [2, 3]),
        ("sep=;\nMy facts;\n;\nfact;target\na, b; 01\n;\n\nc;NA\n;\n", [5, 8]),
        ("Fact\nfact\tanswer\na, b\t 01\nc\tNA", [3, 4]),
        ('fact, answer\n"a, b", " 01"\nc, NA', [2, 3]),
        (', fact, answer\n0, "a, b",  01\n1, c, NA', [2, 3]),
        (',fact,answer,\n0,"a, b", 01,\n1,c,NA,', [2, 3]),
        ('fact,answer\n"a, b", 01\n\ufefffact,answer\nc,NA', [2, 4]),
        ('{"Fact": "a, b", "target": " 01"}\n\n{"fact": "c", "answer": "NA"}', [1, 3]),
        ('[\n{"fact": "a, b", "answer": " 01"},\n{"fact": "c", "answer": "NA"}]', [1, 2]),
        ('{"facts": [{"fact": "a, b", "answer": " 01"}, {"fact": "c", "answer": "NA"}]}', [1, 2]),
    ],
)
def test_layouts_give_the_same_rows(saved, text, rows):
    expected = [{"fact": "a, b", "answer": " 01"}, {"fact": "c", "answer": "NA"}]
    read = read_rows(saved(text, "rows.txt"), ["fact", "answer"], {"target": "answer"})
    assert read == list(zip(rows, expected, strict=True))


def test_a_single_column_may_hold_its_own_name_and_a_semicolon(saved):
    read = read_rows(saved("hedge\nwell; maybe\nhedge\n"), ["hedge"])
    assert read == [(2, {"hedge": "well; maybe"}), (3, {"hedge": "hedge"})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n1,2,3", "Row 3 has 3 cells"),
        ("a,b,c\n1,2,\n1,x,2,", "Row 3 has 4 cells"),
        ("a,b,c\n1,2", "Row 2 has 2 cells"),
        ('a,b\n1,"2\n3,4', "Row 2 has a quote"),
        ("a,b,A\n1,2,3", "both give"),
        ("1,2\na,b\n3,4", "above the header"),
        ("a,b\n1,", "Row 2: The field 'b'"),
        ("a  , b  , c\n1  , 2  , 3", "padded"),
        ("x,c\n1,2", "No header row names the column 'a'. The first row has 'x' and 'c'"),
        ("a,c\n1,2", "No field gives the b of the rows. The fields are 'a' and 'c'"),
        ("a,b\n", "no rows"),
        ("", "empty"),
        ('{"a": 1, "b": 2}\n[1]', "Row 2: Expected a mapping"),
    ],
)
def test_broken_tables_are_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_rows(saved(text), ["a", "b"])


@pytest.mark.parametrize("text", ["a\n1\n2\n3", '{"a": 1}\n' * 3, json.dumps([{"a": 1}] * 3)])
def test_too_many_rows_are_refused(saved, monkeypatch, text):
    monkeypatch.setattr(json_text, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        read_rows(saved(text), ["a"])


CELLS = st.text(" ,;\t|\"'\n#=01NAé日\u2028", min_size=1, max_size=8).filter(str.strip)


@SEEDED
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    title=st.booleans(),
)
def test_any_written_table_reads_back(tmp_path_factory, rows, delimiter, encoding, quoting, title):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["Title"]] * title + [["X", "y"], *rows])
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert [(fields["x"], fields["y"]) for _, fields in read_rows(path, ["x", "y"])] == rows


@pytest.mark.slow
@SEEDED
@given(st.recursive(CELLS, lambda inner: st.lists(inner) | st.dictionaries(CELLS, inner), max_leaves=10))
def test_any_written_yaml_or_json_reads_back(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "data"
    path.write_text(yaml.safe_dump(data))
    assert read_yaml(path) == data
    path.write_text(json.dumps(data))
    assert read_json(path) == data
