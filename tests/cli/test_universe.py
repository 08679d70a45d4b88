"""Which nodes may be ablated is a setting, and every view says what it was."""

import json
from pathlib import Path

import pandas as pd
import pytest

from circuiteval import InputError, load_result
from circuiteval.reporting.prose.methods import methods_of
from circuiteval.reporting.tracking.contents import summary_of
from tests.circuits import running
from tests.command_line import run
from tests.reporting.helpers import page_text

pytestmark = pytest.mark.slow
judge = running.judge

HEADS = ["L0H1", "L1H2", "L2H0"]
RANKING = {"scores": {"L0H1": 4.0, "L1H2": 3.0, "M1": -2.0, "L2H0": 1.0}, "convention": "Effects."}


def test_in_the_wider_universe_a_circuit_of_heads_loses_its_mlps(judge):
    def lds(nodes, universe="auto"):
        result = judge("faith", nodes, {"circuit.universe": universe})
        return [result.metric(f"FAITH.ld_{name}").value for name in ("circuit", "knockout", "empty")]

    auto = lds(HEADS)
    with_mlps = lds([*HEADS, "M0", "M1", "M2"])
    assert lds(HEADS, "heads") == auto
    circuit, knockout, empty = lds(HEADS, "heads_and_mlps")
    assert circuit != pytest.approx(auto[0], abs=1e-3)
    assert (knockout, empty) == pytest.approx((auto[1], with_mlps[2]), abs=1e-4)


def test_top_k_agrees_with_the_curve_by_absolute_score_at_every_size(judge):
    points = judge("curve", RANKING, {"protocol.fractions": [0.14, 0.2]}).tables["curve.points"]
    curve = dict(points.query("order == 'absolute'")[["nodes", "f"]].values)
    for k in (2, 3):
        top = judge("faith", RANKING, {"circuit.top_k": k})
        assert top.metric("FAITH.normalized").value == pytest.approx(curve[k], abs=1e-4)
        assert top.universe == "heads_and_mlps"


def test_the_universe_of_heads_takes_a_rankings_best_heads(judge):
    top = judge("c22", RANKING, {"circuit.top_k": 3, "circuit.universe": "heads"})
    assert list(top.provenance["circuit_nodes"]) == HEADS
    assert any("scores of 1 MLP were left out" in caveat.text for caveat in top.caveats)
    assert "scores of 1 MLP were left out" in methods_of(top)
    curve = judge("curve", RANKING, {"circuit.universe": "heads"})
    assert curve.tables["curve.points"]["nodes"].max() == 12


def test_a_mere_ranking_is_not_judged_as_a_circuit(judge):
    with pytest.raises(InputError, match="doesn't say which of them are the circuit"):
        judge("faith", RANKING)


def test_a_ranking_is_no_reference_for_d01(judge):
    Path("ranking.json").write_text(json.dumps(RANKING))
    with pytest.raises(InputError, match="reference only has scores"):
        judge("d01", HEADS, {"protocol.reference": "ranking.json"})


def test_a_protocol_that_ablates_more_than_the_circuits_universe_is_named(judge):
    result = judge("patching", HEADS, {"protocol.mlps": True})
    assert "In patching alone, any of 12 heads and 3 MLPs may be ablated." in methods_of(result)


def test_every_view_says_what_was_never_ablated(setup, capsys):
    heads = "The circuit is 3 of 12 heads. Under ablation, all MLPs still run"
    wider = (
        "3 heads out of 12 heads and 3 MLPs. Under ablation, the embeddings still run, but MLPs are ablated like heads"
    )
    assert run("check", *setup) == 0
    assert "3 of 12 heads; all MLPs still run" in capsys.readouterr().out
    assert run("-m", "+protocol=c20", *setup, "circuit.universe=heads,heads_and_mlps", "hydra.sweep.dir=out") == 0
    sweep = " ".join(capsys.readouterr().out.split())
    assert run("report", "out") == run("report", "out/0") == 0
    result = load_result("out/0")
    alone = " ".join(capsys.readouterr().out.rpartition("The circuit of")[2].split())
    page = page_text(Path("out/0")).partition("Verdicts")[0]
    assert all(heads in view for view in (alone, page, methods_of(result), result._repr_html_()))
    assert heads in summary_of(result)["scope"]
    assert all(heads in view and wider in view for view in (sweep, page_text(Path("out")).partition("Methods")[0]))
    assert set(pd.read_csv("out/summary.csv")["universe"]) == {"heads", "heads_and_mlps"}
