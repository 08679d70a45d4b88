"""The diagram for a paper, and what a notebook shows of a circuit and of one prompt."""

import json
from base64 import b64decode
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pydot
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg

from circuiteval import evaluate, explore, load_circuit
from circuiteval.circuits import HEADS, NEURONS, Node
from circuiteval.reporting.figures.diagram import layout
from circuiteval.reporting.figures.diagram.drawing import picture_of
from circuiteval.reporting.figures.diagram.parts import Arrow, Box, Diagram, Token
from circuiteval.reporting.figures.style import shared_style
from tests import tiny
from tests.command_line import rows_of
from tests.reporting.helpers import HOSTILE

pytestmark = pytest.mark.slow

TEXTS = ["A", "duplicate_token_heads", "W" * 90, "東京の頭", *HOSTILE]
POSITIONS = ["OTHER", "IO", "S1+1", "a_very_long_position", "S2", "thing", "END"]
nodes = st.builds(Node, st.integers(0, 39), st.integers(0, 39), st.just(HEADS))
nodes |= st.builds(Node, st.integers(0, 39), st.integers(0, 14335), st.just(NEURONS))


@st.composite
def diagrams(draw):
    box = st.builds(
        Box,
        st.sampled_from(TEXTS),
        st.lists(nodes, min_size=1, max_size=15).map(tuple),
        st.sampled_from(POSITIONS),
        st.sampled_from(["", "→S1+1 0.43", "→a_very_long_position 1.00"]),
    )
    boxes = draw(st.lists(box, min_size=6, max_size=16, unique=True))
    sources = st.sampled_from([*boxes, *map(Token, POSITIONS)])
    strength = st.sampled_from([-2, 0.5, 1, 3])
    pairs = st.lists(st.tuples(sources, st.sampled_from([*boxes, None])), min_size=30, max_size=60, unique=True)
    ports = st.sampled_from(["q", "kv", "qkv"])
    arrows = [Arrow(start, end, draw(strength), draw(ports) if end else "") for start, end in draw(pairs)]
    return Diagram(boxes, arrows, {position: draw(st.sampled_from(TEXTS)) for position in POSITIONS})


@settings(max_examples=12, phases=[Phase.generate])  # shrinking takes minutes
@given(diagrams())
def test_no_label_overlaps_another_and_no_arrow_crosses_a_box(diagram):
    with shared_style():
        figure = picture_of(diagram, "").content
        FigureCanvasAgg(figure)
        figure.set_dpi(300)  # so that hinting doesn't widen the text
        for text in figure.axes[0].texts:
            text.set_text(layout.with_code_points(text.get_text()))
        extents = [text.get_window_extent().padded(-1) for text in figure.axes[0].texts if text.get_text()]
    assert not [pair for pair in combinations(extents, 2) if pair[0].overlaps(pair[1])]
    assert all(figure.bbox.contains(*corner) for extent in extents for corner in extent.corners())
    assert min(text.get_size() for text in figure.axes[0].texts) * 3.3 / figure.get_figwidth() > 6

    placed = layout.lay_out(diagram)
    assert placed.height <= layout.TALLEST and diagram.boxes[0] in placed.frames
    for route in placed.routes.values():
        x, y = np.concatenate([np.linspace(*pair, 12)[1:-1] for pair in pairwise(route)]).T
        for frame in placed.frames.values():
            assert not ((abs(x - frame.middle) < frame.width / 2) & (frame.bottom < y) & (y < frame.top - 1e-9)).any()
    for low, high in combinations(sorted(placed.diagram.boxes, key=lambda box: box.depth), 2):
        assert placed.frames[low].bottom <= placed.frames[high].bottom


def test_the_roles_of_a_file_are_drawn_at_their_positions_with_their_edges():
    texts = {text.get_text(): text.get_position() for text in load_circuit("ioi").plot()["diagram"].axes[0].texts}
    assert texts["S1+1"][0] < texts["S2"][0] == texts["induction"][0] < texts["END"][0]
    assert texts["induction"][1] < texts["negative"][1]
    edges = load_circuit({"edges": ["input->L0H1.v", "L0H1->L3H2.q", "L0H1->L3H2.k", "L3H2->logits"]})
    assert {"v", "qk", "logits", "0.1", "3.2"} <= {text.get_text() for text in edges.plot()["diagram"].axes[0].texts}


def texts_in_images(tab):
    """Return the text of each SVG image on a page, as the browser parses it."""
    images = [b64decode(each.get_attribute("src").partition(",")[2]).decode() for each in tab.locator("img").all()]
    parsed = "new DOMParser().parseFromString(svg, 'image/svg+xml')"
    read = f"svg => [...{parsed}.querySelectorAll('text')].map(each => each.textContent)"
    return [tab.evaluate(read, image) for image in images]


def test_a_report_leads_with_the_diagram_and_users_text_stays_text_in_all_its_forms(tiny_model, tmp_path, browser):
    names = ["<b>", "$x$", 'a"\\N&lt;']
    prompts = [
        replace(each, text=f"<$ {each.text}", counterfactual=f"<$ {each.counterfactual}", positions={"<i>": 9})
        for each in tiny.solved_prompts(n=6, lengths=(6,))
    ]
    circuit = {"roles": dict(zip(names, (["L0H1"], ["L1H2"], ["L2H0"]), strict=True))}
    chosen = {"protocol.groups": "roles", "baseline.sets": 0}
    evaluate(tiny_model, circuit, rows_of(prompts), "explain", settings=chosen, output=tmp_path)
    tab = browser.new_page()
    tab.goto((tmp_path / "report.html").as_uri())
    assert all(f"{name}: " in tab.locator("main").inner_text() for name in names)
    assert tab.locator("i, script").count() == 0
    diagram, attention, *_ = texts_in_images(tab)
    assert set(names) <= set(diagram) and {*names, "<", "$"} <= set(attention)
    assert tab.locator(".lead img").count() == 2
    tab.close()

    assert (tmp_path / "figures/diagram.pdf").read_bytes().startswith(b"%PDF")
    (graph,) = pydot.graph_from_dot_file(tmp_path / "figures/diagram.gv")
    labels = [node.get_label() for column in graph.get_subgraphs() for node in column.get_nodes()]
    assert {"<b>", "$x$", "a&quot;\\N&amp;lt;"} <= {json.loads(label, strict=False).split("\n")[0] for label in labels}


def test_a_notebook_shows_a_prompts_tokens_as_text(browser):
    words = tiny.hf_tokenizer()
    words.add_tokens(["<script>", "$x$", "\x1b[31m"])
    model = tiny.hf_model("gpt2", vocab_size=len(words))
    model.lm_head.weight.data[-3:] *= 0
    model.transformer.ln_f.bias.data[0] = 50
    model.lm_head.weight.data[-3:, 0] = 5  # so that these are the top tokens
    circuit = {"roles": {"<script>": {"nodes": ["L1H2"], "at": ["<i>"]}}}
    run = explore(model, circuit, tokenizer=words).run("ba<script>$x$ ko", "ba te pi ko", positions={"<i>": "$x$"})
    tab = browser.new_page()
    tab.set_content(run._repr_html_() + load_circuit(circuit)._repr_html_())
    assert tab.locator("i, script").count() == 0 and tab.locator("img").count() == 2
    assert tab.locator("body > div:not(.tex2jax_ignore)").count() == 0
    for shown in (tab.locator("table").inner_text(), repr(run)):
        assert "'<script>'" in shown and "'$x$'" in shown and "\x1b" not in shown
    tab.close()
    assert {"<script>", "$x$"} <= {text.get_text() for text in run.plot()["attention"].axes[0].get_xticklabels()}
