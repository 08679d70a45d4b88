"""What `discover` and `patching` write for a large model can be read back."""

import json
from pathlib import Path

import numpy as np
import pytest

from circuiteval import InputError
from circuiteval.circuits import EdgeGraph, read_circuit
from circuiteval.circuits.writers import graph_json
from circuiteval.files import limits
from tests.circuits import running

pytestmark = pytest.mark.slow
judge = running.judge

LONGEST_SCORE = -1.2345678901234567e-05
FINDING = {"protocol.method": "eap", "protocol.size": 30}


def test_a_graph_file_as_large_as_that_of_40_layers_of_40_heads_is_read(tmp_path):
    small = EdgeGraph("edges", 2, 2)
    text = graph_json(small.select([]), np.full(len(small), LONGEST_SCORE), {"n_layers": 2, "n_heads": 2}, {})
    entry = json.dumps({"a39.h39->a39.h39<q>": json.loads(text)["edges"]["input->logits"]})
    # Spaces stand for the other edges, which would take a minute to write and parse.
    (tmp_path / "graph.json").write_text(text.ljust(len(entry) * len(EdgeGraph("edges", 40, 40))))
    assert len(read_circuit(tmp_path / "graph.json").wiring.scores) == len(small)
    (tmp_path / "graph.json").unlink()


def test_the_most_scores_that_a_file_lists_are_within_the_limits_of_reading():
    graph = EdgeGraph("edges", 3, 12)
    text = graph_json(graph.select([]), np.full(len(graph), LONGEST_SCORE), {}, {})
    times = limits.MAX_SCORES / len(graph)
    longer_names = len("a999.h999->a999.h999") - len("a0.h0->a0.h0")
    assert len(text) * times + longer_names * limits.MAX_SCORES < limits.MAX_FILE_BYTES
    assert max(map(text.count, ",{")) * times < limits.MAX_CELLS
    assert len(EdgeGraph("edges", 40, 40)) <= limits.MAX_SCORES


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "graph.json").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="is larger than 384 MB"):
        read_circuit(tmp_path / "graph.json")


@pytest.fixture
def few_scores(monkeypatch):
    for module in ("circuits.writers", "protocols.discovery.discover.files"):
        monkeypatch.setattr(f"circuiteval.{module}.MAX_SCORES", 40)


def said(result):
    return " ".join(caveat.text for caveat in result.caveats)


@pytest.mark.parametrize(("level", "top"), [("edges", "circuit.top_edges"), ("neurons", "circuit.top_k")])
def test_with_more_scores_discovers_file_has_the_strongest_and_says_so(judge, few_scores, level, top):
    found = judge("discover", None, FINDING | {"protocol.level": level}, output="found")
    assert "importances.json lists the 40 strongest of" in said(found)
    graph = json.loads(Path("found/importances.json").read_text())
    listed = [entry["score"] for part in ("nodes", "edges") for entry in graph[part].values() if "score" in entry]
    scores = found.tables["discover.scores"]["score"]
    assert len(scores) > 40 and sorted(listed) == sorted(scores[:40])
    for keys in ({}, {top: 30}):
        judged = judge("c22", "found/importances.json", keys, "found/held_out.jsonl")
        assert judged.setup.circuit.selection == found.setup.circuit.selection
        assert "Only the 40 strongest" in judged.provenance["score_convention"]


def test_with_more_scores_patchings_file_has_the_strongest_and_says_so(judge, few_scores):
    ranked = judge("patching", ["input->M1", "M1->logits"], {"protocol.edge_sample": 1}, output="ranked")
    assert "ranking.json lists the 40 strongest of" in said(ranked)
    table = ranked.tables["patching.edges"]
    strongest = table["edge"][table["attribution"].abs().nlargest(40).index]
    assert json.loads(Path("ranked/ranking.json").read_text())["scores"].keys() == set(strongest)
    judged = judge("c22", "ranked/ranking.json", {"circuit.top_edges": 30, "prompts.fresh": False})
    assert "Only the 40 strongest" in judged.provenance["score_convention"]


def test_discover_refuses_more_prompts_than_its_files_could_give_back(judge, monkeypatch):
    monkeypatch.setattr("circuiteval.protocols.discovery.discover.protocol.MAX_ROWS", 5)
    with pytest.raises(InputError, match="up to 5 ranking prompts"):
        judge("discover", None, FINDING)
