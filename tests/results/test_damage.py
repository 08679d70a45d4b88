"""A damaged result is refused by every way in, with its file and the cause."""

import json
import re
from unittest.mock import Mock

import pytest

from circuiteval import InputError, compare, load_result
from circuiteval.core import Progress
from circuiteval.runner.reuse import find_earlier
from tests import command_line
from tests.reporting.helpers import job, saved, saved_sweep

LOST = object()


def damaged(folder, key, value):
    file = saved(job("mean", 0.9), folder) / "result.json"
    record = holder = json.loads(file.read_text())
    *parents, last = [int(part) if part.isdecimal() else part for part in key.split(".")]
    for part in parents:
        holder = holder[part]
    if value is LOST:
        del holder[last]
    else:
        holder[last] = "VALUE"
    file.write_text(json.dumps(record).replace('"VALUE"', str(value)))
    return file


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("provenance", LOST, "provenance is missing"),
        ("provenance", "{}", "provenance.overrides is missing"),
        ("provenance.n_layers", LOST, "provenance.n_layers is missing"),
        ("provenance.n_heads", '"4"', "provenance.n_heads: Input should be a valid integer"),
        ("provenance.n_heads", 10**9, "provenance.n_heads: Input should be less than"),
        ("provenance.prompts_n", LOST, "provenance.prompts_n is missing"),
        ("provenance.circuit_nodes", '{"L9H9": []}', "L9H9 isn't among"),
        ("provenance.versions", "[]", "provenance.versions: Input should be a valid dictionary"),
        ("provenance.versions", "{}", "provenance.versions.circuiteval is missing"),
        ("provenance.reference", '"mine"', "provenance.reference: Input should be 'counterfactuals'"),
        ("config", "{}", "config.model.name is missing"),
        ("config.baseline", "null", "config.baseline.sets is missing"),
        ("config.circuit.nodes", "[" * 200 + "]" * 200, "nested more than 50 deep"),
        ("config.circuit.nodes", "[" * 100_000 + "]" * 100_000, "nested too deep"),
        ("schema_version", '"3"', "schema_version: Input should be a valid integer"),
        ("universe", LOST, "universe is missing"),
        ("verdicts", "{}", "verdicts has nothing for 'faith'"),
        ("metrics", "[]", "metrics has nothing for 'faith'"),
        ("metrics.0.verdict", LOST, "metrics.0.verdict is missing"),
        ("metrics.0.passes_at", LOST, "metrics.0.passes_at is missing"),
        ("metrics.0.baselines", LOST, "metrics.0.baselines is missing"),
        ("metrics.0.value", "1e999", "1e999 isn't a finite number"),
        ("metrics.0.passes_at", "{}", "the threshold of FAITH.faithfulness has no bound"),
        ("metrics.0.protocol", '"c20"', "protocols has nothing for 'c20'"),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, str) else "",
)
def test_every_way_in_names_the_file_and_the_cause(tmp_path, capsys, key, value, cause):
    file = damaged(tmp_path, key, value)
    said = f"{re.escape(str(file))} is damaged .*{re.escape(cause)}"
    with pytest.raises(InputError, match=said):
        load_result(tmp_path)
    with pytest.raises(InputError, match=said):
        compare(tmp_path, job("zero", 0.5))
    assert command_line.run("report", tmp_path) == 2
    assert re.search(said, " ".join(capsys.readouterr().err.split()))
    progress = Mock(Progress)
    assert find_earlier({"faith": job("mean", 0.9).protocols["faith"].key}, [tmp_path], progress) == {}
    assert re.search(said, progress.announce.call_args_list[0].args[0])


def test_settings_that_only_the_page_reads_are_blamed_on_the_file(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for", lambda result: [])
    file = damaged(tmp_path, "config.ablation.name", '"median"')
    assert command_line.run("report", tmp_path) == 2
    assert re.search(f"{re.escape(str(file))} seems to be damaged.*'median'", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("name", "cause"), [("result.json", "is missing"), ("tables/faith.prompts.csv", r"can't be read \(No such file")]
)
def test_a_sweep_that_has_lost_a_file_says_so(tmp_path, name, cause):
    (file := saved_sweep(tmp_path) / "1" / name).unlink()
    with pytest.warns(RuntimeWarning, match=f"{re.escape(str(file))} {cause}"):
        assert len(load_result(tmp_path)) == 1
