"""What earlier releases stored opens whole, can be reported on, and can be run again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from circuiteval import compare, evaluate, load_result
from circuiteval.results.store import save_result
from tests.command_line import run

RELEASES = Path(__file__).parents[1] / "fixtures" / "releases"
STORED = sorted(path.parent for path in RELEASES.glob("*/*/result.json"))
FOUND = [RELEASES / "version_2" / name for name in ("found_edges", "found_nodes")]
QUICK = {"baseline.sets": 0, "device": "cpu"}

each_stored = pytest.mark.parametrize("folder", STORED, ids=lambda folder: f"{folder.parent.name}/{folder.name}")


def record_in(folder):
    return json.loads((folder / "result.json").read_text(encoding="utf-8"))


def missing(old, new, path=""):
    """List the paths of the values in `old` that `new` lacks or changes."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in missing(old[key], new.get(key), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for i, pair in enumerate(zip(old, new, strict=True)) for each in missing(*pair, f"{path}.{i}")]
    return [] if old == new else [path]


def test_both_releases_are_there():
    assert [record_in(folder)["schema_version"] for folder in STORED] == [1] * 2 + [2] * 7


@each_stored
def test_a_stored_record_loses_no_value_when_it_is_saved_again(folder, tmp_path):
    old = record_in(folder)
    result = load_result(folder)
    save_result(result, tmp_path)
    new = record_in(tmp_path)

    for metric, again in zip(old["metrics"], new["metrics"], strict=True):
        stored = [each for each in (metric["baseline"], metric.pop("second_baseline", None)) if each]
        assert missing(stored, again["baselines"]) == []
    for name, info in old["protocols"].items():
        assert info.pop("flags") == [str(flag) for flag in result.protocols[name].flagged]
    del old["schema_version"]
    assert missing(old, new) == []


@each_stored
def test_the_stored_tables_and_resamples_open_whole(folder):
    result = load_result(folder)
    for name, table in record_in(folder)["tables"].items():
        written = pd.read_csv(folder / table["file"])
        assert result.tables[name].shape == written.shape
        for column in result.tables[name].select_dtypes("number"):
            np.testing.assert_allclose(
                result.tables[name][column].astype(float), written[column].astype(float), rtol=1e-12
            )
    assert bool(result.replicates) == (folder / "replicates.npz").exists()


@pytest.mark.slow
@each_stored
def test_a_stored_result_gets_a_report_and_is_left_as_it_is(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert run("report", copy, "--verbose") == 0
    printed = capsys.readouterr().out
    page = (copy / "report.html").read_text(encoding="utf-8")
    for metric in record_in(folder)["metrics"]:
        assert metric["id"] in printed and metric["id"] in page
    assert "tabular" in load_result(copy).to_latex()
    for path in filter(Path.is_file, folder.rglob("[!.]*")):
        assert (copy / path.relative_to(folder)).read_bytes() == path.read_bytes()


def test_stored_resamples_still_pair_two_results():
    nodes, edges = (load_result(RELEASES / "version_2" / name) for name in ("nodes", "edges"))
    difference = compare(nodes, edges).difference("FAITH.faithfulness")
    low, high = difference.ci
    assert low < edges.metric("FAITH.faithfulness").value - nodes.metric("FAITH.faithfulness").value < high


@pytest.mark.parametrize("folder", FOUND, ids=lambda folder: folder.name)
def test_a_found_circuit_has_the_same_figure_on_its_held_out_prompts(folder):
    again = evaluate(RELEASES / "tiny", folder / "circuit.yaml", folder / "held_out.jsonl", "faith", settings=QUICK)
    stored = load_result(folder)
    assert again.setup.circuit.selection == stored.setup.circuit.selection
    assert again.metric("FAITH.normalized").value == pytest.approx(
        stored.metric("DISCOVER.faithfulness").value, abs=1e-4
    )


def test_stored_scores_give_the_circuit_that_was_found():
    folder = RELEASES / "version_2" / "found_edges"
    settings = QUICK | {"circuit.top_edges": 30}
    again = evaluate(
        RELEASES / "tiny", folder / "importances.json", folder / "held_out.jsonl", "c21", settings=settings
    )
    listed = yaml.safe_load((folder / "circuit.yaml").read_text())["edges"]
    assert set(again.setup.circuit.selection.members) == set(listed)


def test_the_first_releases_ranking_gives_its_strongest_heads():
    folder = RELEASES / "version_1" / "all"
    settings = QUICK | {"circuit.top_k": 3, "prompts.fresh": False}
    again = evaluate(RELEASES / "tiny", folder / "ranking.json", RELEASES / "prompts.jsonl", "c21", settings=settings)
    effects = load_result(folder).tables["patching.nodes"].set_index("node")["effect"]
    assert set(again.setup.circuit.selection.members) == set(effects.abs().nlargest(3).index)


@pytest.mark.parametrize("name", ["rome", "scale"])
def test_a_stored_edit_gives_its_answer_the_same_probability(name):
    folder = RELEASES / "version_2" / name
    stored = load_result(folder)
    case = {f"protocol.{key}": stored.config["protocol"][key] for key in ("prompt", "answer")}
    lens = evaluate(
        RELEASES / "tiny", protocols="logit_lens", settings=case | {"model.edit": folder / "edit.safetensors"}
    )
    probability = lens.tables["logit_lens.layers"]["probability"].iloc[-1]
    assert probability == pytest.approx(stored.metric("edit.probability").value, rel=1e-4)
    assert probability != pytest.approx(stored.metric("edit.probability_before").value, rel=1e-2)
