import json
import shutil
from dataclasses import replace
from functools import partial

import pytest

from circuiteval import InputError, Result, load_result
from circuiteval.core.command_line import command_line
from circuiteval.results.record import Caveat
from circuiteval.results.setup import JobSetup, Setup
from circuiteval.results.store import save_result
from tests.reporting.helpers import VERSION_1
from tests.results.test_releases import RELEASES


def edited(folder, change):
    shutil.copytree(VERSION_1, folder, dirs_exist_ok=True)
    record = json.loads((folder / "result.json").read_text())
    change(record)
    (folder / "result.json").write_text(json.dumps(record))
    return folder


def holds(loaded, written):
    """Whether all that was written is there, under the same names."""
    if isinstance(written, dict):
        read = loaded.__getitem__ if isinstance(loaded, dict) else partial(getattr, loaded)
        return all(holds(read(key), value) for key, value in written.items())
    if isinstance(written, list):
        return all(holds(*pair) for pair in zip(loaded, written, strict=True))
    return loaded == written


def test_a_version_1_result_opens_whole():
    written = json.loads((VERSION_1 / "result.json").read_text())
    result = load_result(VERSION_1)
    assert written.pop("schema_version") == 1
    tables = written.pop("tables")
    for name, info in written["protocols"].items():
        assert info.pop("flags") == [str(flag) for flag in result.protocols[name].flagged]
    assert holds(result, written)
    assert {name: list(table) for name, table in result.tables.items()} == {
        name: list(entry["columns"]) for name, entry in tables.items()
    }


def test_version_1s_text_becomes_data_and_is_stored_as_such(tmp_path):
    texts = ["Confidently wrong: 'a: b' gives 'c'.", "Diffuse: after 'a', no.\npython -m circuiteval x=$'a\\n'"]
    result = load_result(edited(tmp_path / "old", lambda record: record["protocols"]["c20"].update(flags=texts)))
    scan, follow_up = result.protocols["c20"].flagged
    assert (scan.kind, scan.text, scan.command) == ("Confidently wrong", "'a: b' gives 'c'.", None)
    assert (follow_up.kind, follow_up.command) == (None, "python -m circuiteval x=$'a\\n'")
    assert [str(scan), str(follow_up)] == texts
    assert all(str(gate.passes_at) == gate.threshold for gate in result.gates)
    assert (result.universe, command_line(result.arguments)) == ("heads", result.provenance["command"])
    save_result(result, tmp_path / "new")
    again = load_result(tmp_path / "new")
    assert (again.protocols, again.universe) == (result.protocols, "heads")
    assert [gate.passes_at for gate in again.gates] == [gate.passes_at for gate in result.gates]


def test_version_2_opens_with_the_provenance_that_its_d01_copied_from_version_1(tmp_path):
    folder = shutil.copytree(RELEASES / "version_2" / "nodes", tmp_path / "derived")
    record = json.loads((folder / "result.json").read_text())
    first = json.loads((VERSION_1 / "result.json").read_text())
    record |= {"provenance": first["provenance"], "config": first["config"], "universe": "heads"}
    (folder / "result.json").write_text(json.dumps(record))
    assert load_result(folder, tables=False).setup == load_result(VERSION_1, tables=False).setup


def test_a_later_format_is_refused_and_not_called_damaged(tmp_path):
    with pytest.raises(InputError, match=r"json has schema_version 99, .* Upgrade circuiteval") as refusal:
        load_result(edited(tmp_path, lambda record: record.update(schema_version=99)))
    assert "damaged" not in str(refusal.value)


def test_what_only_the_wording_of_an_old_caveat_told_becomes_data(tmp_path):
    def add(record):
        texts = [
            "Repeated facts were left out, so that each counts once: row 3. Remove them.",
            "2 of 26 prompts were dropped. The answer is empty in prompt rows 1 and 2: in row 1, it is.",
        ]
        record["caveats"] = [{"protocol": None, "text": text} for text in texts]
        record["provenance"]["prompts_dropped"] = 2

    result = load_result(edited(tmp_path, add), tables=False)
    small_groups, set_aside = result.methods_sentences(None)
    assert "aligned from the end" in small_groups
    assert set_aside == "Repeated facts were left out, so that each counts once."
    assert result.setup.prompts.dropped_because == ["The answer is empty"]


def test_an_unknown_field_is_no_damage_at_any_depth(tmp_path):
    def add(record):
        lists = [record[key][0] for key in ("metrics", "caveats", "patterns")]
        mappings = [record["protocols"]["c20"], record["tables"]["c20.nodes"], record["metrics"][0]["baseline"]]
        for entry in (record, *lists, *mappings):
            entry["added_later"] = [1]

    opened = load_result(edited(tmp_path, add), tables=False)
    plain = load_result(VERSION_1, tables=False)
    assert replace(opened, folder=None) == replace(plain, folder=None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda record: record["metrics"][0].update(value="high"), "metrics.0.value"),
        (lambda record: record["metrics"][0].update(verdict="good"), "metrics.0.verdict"),
        (lambda record: record["metrics"][0].update(threshold="about 1"), "about 1"),
        (lambda record: record["tables"]["c20.nodes"].update(file="../other.csv"), "c20.nodes.file"),
        (lambda record: record.pop("verdicts"), "verdicts"),
    ],
)
def test_a_damaged_field_is_named(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"is damaged .*{cause}"):
        load_result(edited(tmp_path, change))


def test_a_file_name_that_isnt_unicode_is_stored(tmp_path):
    name = b"caf\xe9.csv".decode(errors="surrogateescape")
    job = JobSetup.refused({"prompts.path": name}, sweep=None)
    result = Result("invalid", name, caveats=[Caveat(None, name)], setup=Setup(job))
    save_result(result, tmp_path)
    assert load_result(tmp_path) == result
