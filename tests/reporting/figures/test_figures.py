"""That each mark stands where its number says."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from circuiteval.circuits.sites import UNIVERSES, SiteKind, Universe
from circuiteval.reporting.figures import circuit, curves, discovery, layers, tracks
from circuiteval.reporting.figures.style import as_svg, shared_style
from circuiteval.reporting.html.page import write_run_page
from circuiteval.results import ProtocolInfo, Result
from circuiteval.results.judge import judge
from circuiteval.results.metric import Baseline, Metric, Threshold
from tests.reporting.helpers import page_text, recorded, stored


def axes_of(draw, result, *tables):
    with shared_style():
        (picture,) = draw(result, *tables)
        assert as_svg(picture.content).endswith("</svg>\n")
    return picture.content.axes[0]


def wired(edges, scores=None):
    """Return a result whose circuit is these edges of GPT-2 small."""
    shape = {"n_layers": 12, "n_heads": 12, "parallel": False}
    own = {"circuit_edges": edges, "circuit_scores": scores, "circuit_roles": {"mover": ["L9H6"]}}
    return recorded(stored("faith"), universe="edges", **shape, **own)


def line(axes, label):
    return next(each for each in axes.lines if each.get_label() == label).get_xydata()


@pytest.mark.parametrize(
    ("threshold", "passing"), [(Threshold(0.5), True), (Threshold(high=0.5), False), (Threshold(0.7, 0.9), True)]
)
def test_a_gate_lies_in_the_band_when_it_passes_and_its_labels_give_its_value(threshold, passing):
    gate = judge(Metric("X.y", 0.8, (0.75, 0.95), 9), threshold)
    axes = axes_of(tracks.gates, Result(metrics=[gate]))
    band = axes.patches[1].get_xy()[:, 0]
    dot = axes.lines[-1].get_xdata()[0]
    assert (band.min() < dot < band.max()) == passing
    ticks = [(text.get_position()[0], float(text.get_text())) for text in axes.texts[2:]]
    scale = np.polyfit(*zip(*ticks, strict=True), 1)
    assert np.polyval(scale, [dot, *axes.lines[-2].get_xdata()]) == pytest.approx([0.8, 0.75, 0.95])


def test_the_map_has_layers_down_heads_across_and_the_mlp_last():
    cells = [(layer, head) for layer in range(2) for head in (-1, 0, 1, 2)]
    table = pd.DataFrame(cells, columns=["layer", "head"])
    table = table.assign(effect=10.0 * table["layer"] + table["head"], in_circuit=table.index == 4)
    axes = axes_of(circuit.layer_by_head, Result(), table)
    mesh, frames = axes.collections
    assert mesh.get_array().tolist() == [[0, 1, 2, -1], [10, 11, 12, 9]]
    assert mesh.get_clim() == (-12, 12)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "1", "2", "M"]
    (frame,) = frames.get_paths()
    assert frame.vertices[:4].mean(axis=0) == pytest.approx([3, 1])


@pytest.mark.parametrize(
    ("maker", "name", "label", "value"),
    [
        (curves.restoration, "c20.nodes", "node", "restoration"),
        (curves.categories, "ri3b.categories", "category", "activation"),
    ],
)
def test_each_bar_stands_by_its_own_label(maker, name, label, value):
    result = stored()
    axes = axes_of(maker, result, result.tables[name])
    drawn = {text.get_text(): bar.get_width() for text, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)}
    assert drawn == result.tables[name].set_index(label)[value].to_dict()


def test_reliability_keeps_the_runs_apart_and_leaves_empty_bins_out():
    rows = [("full", 5, 0.9, 1.0), ("circuit", 3, 0.6, 0.25), ("circuit", 0, np.nan, np.nan)]
    table = pd.DataFrame(rows, columns=["run", "n", "confidence", "accuracy"])
    axes = axes_of(curves.reliability, Result(), table)
    assert line(axes, "full model").tolist() == [[0.9, 1.0]]
    assert line(axes, "circuit alone").tolist() == [[0.6, 0.25]]


def test_the_curve_has_a_line_for_each_order_with_its_own_marker():
    orders = {"signed": 1.0, "absolute": 0.75, "random": 0.25}
    rows = [(order, x, top * x, np.nan, np.nan) for order, top in orders.items() for x in (0.01, 0.5, 1)]
    table = pd.DataFrame(rows, columns=["order", "fraction", "f", "f_low", "f_high"])
    axes = axes_of(curves.faithfulness_curve, stored("faith"), table)
    assert [line(axes, label)[-1, 1] for label in ("by score", "by |score|", "random order")] == [1, 0.75, 0.25]
    assert len({each.get_marker() for each in axes.lines[1:]}) == 3


def test_nothing_is_drawn_of_values_that_are_undefined():
    result = stored("c20")
    result.tables["c20.nodes"]["restoration"] = np.nan
    result.metrics = [replace(metric, value=None, verdict="undefined") for metric in result.metrics]
    assert [*curves.restoration(result, result.tables["c20.nodes"]), *tracks.gates(result)] == []


def test_the_diagram_has_nodes_by_layer_and_head_and_tells_the_ports_apart():
    edges = ["input->M0", "M0->L9H6.q", "M0->L9H6.k", "M0->L9H6.v", "L9H6->logits"]
    axes = axes_of(circuit.diagram, wired(edges))
    assert sorted(each.get_xydata().tolist() for each in axes.lines) == [[[6, 9]], [[12.5, 0.5]]]
    legend = [text.get_text() for text in axes.figure.legends[0].get_texts()]
    assert {"mover", "into q", "into k", "into v"} < set(legend)
    into_head = [each for each in axes.patches if each._posA_posB[1] == (6, 9)]
    assert len(axes.patches) == 5 and {each.get_label() for each in into_head} == {"into v", "into k", "into q"}
    assert len({each.get_edgecolor() for each in into_head}) == len({each.get_linestyle() for each in into_head}) == 3


@pytest.mark.slow
def test_the_diagram_draws_the_strongest_edges_or_else_some_of_every_nodes(monkeypatch):
    monkeypatch.setattr(circuit, "MOST_LINKS", 2)
    edges = ["input->L9H6.q", "input->L9H6.k", "input->L9H6.v", "L9H6->logits"]

    def drawn(scores):
        return {each.get_label() for each in axes_of(circuit.diagram, wired(edges, scores)).patches}

    assert drawn([0.1, -3, 2, None]) == {"into k", "into v"}
    assert drawn(None) == {"into q", "into an MLP or the logits"}


def test_the_discovery_curve_marks_the_chosen_size_and_its_random_sets():
    points = {"prompts": ["ranking"] * 2 + ["held_out"] * 2, "size": [5, 50] * 2, "f": [0.2, 0.9, 0.1, 0.8]}
    table = pd.DataFrame(points).eval("f_low = f - 0.1\nf_high = f + 0.1\nchosen = size == 50")
    metric = Metric("DISCOVER.faithfulness", 0.8, baselines=(Baseline(1, 0.3, None, None, None, values=(0.3,)),))
    info = ProtocolInfo("Discover", settings={"within": 0.15})
    result = replace(wired(["input->logits"]), metrics=[metric], protocols={"discover": info})
    axes = axes_of(discovery.faithfulness_by_size, result, table)
    assert "before pruning" in axes.get_xlabel()
    assert line(axes, "held out").tolist() == [[5, 0.1], [50, 0.8]]
    assert line(axes, "random sets").tolist() == [[50, 0.3]]


@pytest.mark.parametrize("size", [3, 60])
def test_each_member_stands_at_its_share_of_the_resamples(size):
    table = pd.DataFrame({"edge": [f"M{i}->logits" for i in range(size)], "share": np.linspace(1, 0.5, size)})
    info = ProtocolInfo("Discover", settings={"method": "eap_ig"})
    axes = axes_of(discovery.stability, replace(wired(["input->logits"]), protocols={"discover": info}), table)
    drawn = [bar.get_width() for bar in axes.patches] or axes.lines[0].get_ydata()
    assert list(drawn) == table["share"].tolist()


@pytest.mark.slow
def test_a_circuit_of_a_new_kind_of_site_gets_a_page_without_the_pictures_that_cant_show_it(tmp_path, monkeypatch):
    gates = SiteKind("gate", "mlp.gate.hook_out", "M{layer}G{unit}", lambda shape: shape.d_mlp)
    monkeypatch.setitem(UNIVERSES, "gates", Universe((gates,), "attention still runs"))
    result = recorded(stored("faith"), universe="gates", d_mlp=8, circuit_nodes={"M1G3": [], "M2G0": []})
    graph = result.setup.circuit.selection.graph
    result.tables["patching.nodes"] = pd.DataFrame(graph.layout(range(len(graph)))).assign(effect=1.0)
    write_run_page(result, tmp_path)
    assert [file.name for file in (tmp_path / "figures").iterdir()] == ["gates.svg"]
    text = page_text(tmp_path)
    assert "The circuit is 2 of 24 gates. Under ablation, attention still runs." in text
    assert "M1G3 and M2G0" in text and "couldn't be made" not in text


def of_neurons(nodes, **provenance):
    shape = {"n_layers": 3, "n_heads": 4, "d_mlp": 50, "circuit_roles": {}}
    return recorded(stored("faith"), universe="heads_and_neurons", circuit_nodes=nodes, **shape | provenance)


def test_a_layers_bar_counts_its_neurons_and_names_the_strongest():
    nodes = {name: [] for name in ("M0N1", "M0N2", "M0N3", "M0N4", "M1", "M2N9")}
    result = of_neurons(nodes, circuit_scores=[1.0, -4.0, 2.0, 3.0, *[0.0] * 51])
    axes = axes_of(layers.neurons, result)
    assert [(round(bar.get_center()[1]), bar.get_width()) for bar in axes.patches] == [(0, 4), (1, 50), (2, 1)]
    assert {"all 50", "N2 N4 N3", "N9"} <= {text.get_text() for text in axes.texts} and axes.get_xlim()[1] < 10


def test_a_member_stands_at_its_layer_and_each_of_its_positions():
    nodes = {"M0N1": [], "L1H2": ["END", "OTHER(S2/END)"], "M1N3": ["END"], "M2N3": ["S2"], "M2N4": ["S2"]}
    axes = axes_of(layers.positions, of_neurons(nodes))
    assert [label.get_text() for label in axes.get_xticklabels()] == ["all", "OTHER", "S2", "END"]
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells == {(0, 0): "1", (1, 1): "H2", (3, 1): "H2 +1", (2, 2): "2"}


def test_edges_at_positions_are_coloured_and_counted_by_them():
    at = {"input->M0": ["S2"], "M0->logits": ["END"], "M0->L9H6.v": ["S2", "END"]}
    result = recorded(wired([*at, "L9H6->logits"]), circuit_edges_at=at)
    labels = {patch.get_label() for patch in axes_of(circuit.diagram, result).patches}
    assert labels == {"at S2", "at END", "at several, or another", "at every position"}
    cells = {text.get_position(): text.get_text() for text in axes_of(layers.positions, result).texts}
    assert cells == {(0, 9): "1", (1, -1): "1", (1, 0): "1", (2, 0): "2"}
