"""Edge circuits from the command line to the views, on the tiny model."""

import json
from pathlib import Path

import numpy as np
import pytest

from circuiteval import InputError, evaluate, load_result
from circuiteval.circuits import EdgeGraph
from circuiteval.reporting.prose.methods import methods_of
from circuiteval.reporting.publish import publish
from circuiteval.reporting.tracking.contents import summary_of, whole_tables_of
from tests import command_line, tiny
from tests.circuits import running
from tests.command_line import run
from tests.reporting.helpers import page_text

pytestmark = pytest.mark.slow
judge = running.judge

EDGES = [
    "input->L0H1",
    "L0H1->L1H2.v",
    "input->L1H2.q",
    "L1H2->M1",
    "input->M1",
    "M1->logits",
    "L0H1->logits",
    "M1->M2",
]
CIRCUIT = {"edges": EDGES, "roles": {"<b>first</b>": ["L0H1"]}}
GRAPH = EdgeGraph("edges", tiny.LAYERS, tiny.HEADS)


@pytest.fixture
def given(setup):
    """All but the circuit."""
    return [text for text in setup if not text.startswith("circuit")]


@pytest.fixture(scope="module")
def whole(tiny_model, tmp_path_factory):
    """A stored run of all the protocols that need no other task's prompts."""
    folder = tmp_path_factory.mktemp("edges")
    prompts = command_line.write_prompts(folder / "prompts.jsonl")
    protocols = ["faith", "c20", "c21", "d04", "d05", "d06", "d07", "d08", "cm2", "a5", "d01"]
    settings = {"baseline.sets": 2, "protocol.d01.reference": str(folder / "other.txt")}
    (folder / "other.txt").write_text("input->M1, M1->logits, input->logits")
    return running.without_report(
        tiny_model, CIRCUIT, prompts, protocols, "counterfactual", settings=settings, output=folder / "run"
    )


def caveats_of(result, protocol=None):
    return " ".join(caveat.text for caveat in result.caveats if caveat.protocol == protocol)


def test_every_protocol_finishes_and_says_what_it_did_with_edges(whole):
    assert (whole.status, whole.universe, whole.provenance["engine"]) == ("ok", "edges", "fast")
    assert [name for name, verdict in whole.verdicts.items() if verdict == "undefined"] == []
    assert "Pruning left 9 of its 10 edges" in caveats_of(whole)
    assert whole.metric("D08.share").value == 9 / len(GRAPH)
    assert "only the 2 edges into the logits" in whole.metric("C20.corrupt_restore").note
    assert whole.tables["c20.edges"]["edge"].tolist() == ["L0H1->logits", "M1->logits"]
    assert all("the heads on the circuit's edges" in whole.protocols[name].method for name in ("a5", "weights"))
    assert len(whole.tables["patching.leave_one_out"]) == 9


def test_d01_sets_attributions_inside_against_outside_and_overlaps_edges(whole):
    from sklearn.metrics import roc_auc_score

    table = whole.tables["patching.edges"]
    assert set(table["edge"][table["in_circuit"]]) == set(whole.provenance["circuit_edges"])
    own, rest = (table["attribution"][table["in_circuit"] == inside].abs() for inside in (True, False))
    d_prime, auroc = whole.metric("C14.d_prime"), whole.metric("C14.patching_auroc")
    assert d_prime.value == pytest.approx((own.mean() - rest.mean()) / np.sqrt((own.var() + rest.var()) / 2), rel=1e-4)
    assert auroc.value == pytest.approx(roc_auc_score(table["in_circuit"], table["attribution"].abs()))
    assert "estimate" in d_prime.note and "estimate" in auroc.note and d_prime.ci and d_prime.baseline.sets == 2
    assert whole.metric("C14.node_overlap_jaccard").value == 2 / 10


def test_the_views_describe_edges(whole, tmp_path):
    stored = load_result(whole.folder)
    methods = methods_of(stored)
    for words in (
        "has 9 edges: input->L0H1.q,",
        "Along an ablated edge",
        "joining random paths",
        "10 edges before pruning",
    ):
        assert words in methods
    assert "ablated node" not in methods and "node set" not in methods
    publish(stored, whole.folder)
    assert "couldn't be made" not in page_text(whole.folder)
    assert "&lt;b&gt;first" in (whole.folder / "figures" / "circuit.svg").read_text()
    assert summary_of(stored)["universe"] == "edges"
    assert whole_tables_of(stored)["circuit.edges"].iloc[:, 0].tolist() == whole.provenance["circuit_edges"]


def test_d01_reads_stored_edge_results(whole, tiny_model):
    settings = {"baseline.sets": 2, "protocol.source": str(whole.folder)}
    prompts = whole.folder.parent / "prompts.jsonl"
    derived = evaluate(tiny_model, CIRCUIT, prompts, "d01", "counterfactual", settings=settings)
    assert derived.protocols["patching"].reused_from
    assert derived.metric("C14.d_prime") == whole.metric("C14.d_prime")


def test_patchings_ranking_gives_a_curve_as_mib_has_it(whole, judge):
    fresh = command_line.write_prompts(Path("fresh.jsonl"), tiny.solved_prompts(seed=5))
    ranking = whole.folder / "ranking.json"
    fractions = [0.1, 0.3, 1.0]
    keys = {"protocol.fractions": fractions, "protocol.random_rankings": 1, "baseline.sets": 1}
    curve = judge("curve", ranking, keys, fresh)
    points = curve.tables["curve.points"].query("order == 'absolute'")
    assert points["edges"].tolist() == [int(fraction * len(GRAPH)) for fraction in fractions]
    assert curve.metric("CURVE.cmd").value == pytest.approx(np.trapezoid(abs(1 - points["f"]), fractions))

    first = points.iloc[0]
    top = judge("faith", ranking, {"circuit.top_edges": int(first["edges"])}, fresh)
    assert len(top.provenance["circuit_edges"]) == first["after_pruning"] < first["edges"]
    assert top.metric("FAITH.normalized").value == pytest.approx(first["f"], abs=1e-5)


def test_a_sweep_over_levels_and_resume(given, capsys):
    inline = ["+protocol=faith", *given, "circuit=inline", f"circuit.edges=[{', '.join(EDGES)}]", "baseline.sets=0"]
    assert run("-m", *inline, "circuit.level=edges,nodes", "hydra.sweep.dir=outputs/sweep") == 0
    edges, nodes = (load_result(f"outputs/sweep/{job}") for job in "01")
    assert (edges.universe, nodes.universe) == ("edges", "heads_and_mlps")
    assert list(nodes.provenance["circuit_nodes"]) == ["L0H1", "L1H2", "M1", "M2"]
    assert edges.metric("FAITH.ld_circuit").value != pytest.approx(nodes.metric("FAITH.ld_circuit").value)

    def reused(*changes):
        assert run(*edges.arguments, *changes, "resume=true", "hydra.run.dir=again") == 0
        return load_result("again").protocols["faith"].reused_from is not None

    assert reused()
    assert not reused(f"circuit.edges=[{','.join(EDGES).replace('L1H2.v', 'L1H2.k')}]")


def test_a_graph_that_scores_only_its_nodes_has_a_curve_once_its_nodes_are_asked_for(judge):
    nodes = {"input": 3, "a0.h1": 2, "m1": 1, "a2.h0": 0.5}
    graph = {
        "cfg": {"n_layers": tiny.LAYERS, "n_heads": tiny.HEADS},
        "nodes": {name: {"in_graph": True, "score": score} for name, score in nodes.items()},
        "edges": {"input->m1": True, "m1->logits": True},
    }
    Path("graph.json").write_text(json.dumps(graph))
    with pytest.raises(InputError, match=r"Add circuit\.level=nodes"):
        judge("curve", "graph.json")
    assert judge("curve", "graph.json", {"circuit.level": "nodes"}).tables["curve.points"]["nodes"].max() == 15


def test_gemma_runs_edges_on_fast_and_another_architecture_is_refused(setup, tmp_path):
    rows, words = command_line.rows_of(tiny.prompts(n=8)), tiny.hf_tokenizer()
    settings = {"engine": "fast", "baseline.sets": 0}
    result = evaluate(tiny.hf_model("gemma2"), EDGES, rows, "faith", tokenizer=words, settings=settings)
    assert result.provenance["engine"] == "fast"
    with pytest.raises(InputError, match=r"opt architecture.*circuit\.level=nodes"):
        evaluate(tiny.hf_model("opt"), EDGES, rows, "faith", tokenizer=words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["circuit.edges=[input->logits]"], "use circuit=inline"),
        (["circuit=inline", "circuit.nodes=[input->logits]"], "as circuit.edges"),
        (["circuit=inline", "circuit.edges=input->logits", "prompts.counterfactual=s2_io_flip"], "offer no choice"),
    ],
)
def test_mistakes_are_refused_before_the_weights_load(given, no_weights, capsys, words, message):
    assert run("+protocol=faith", *given, *words) == 2
    assert message in " ".join(capsys.readouterr().err.split())
