"""Edge circuits, from our own files and from other tools'."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from circuiteval import catalogue
from circuiteval.circuits import circuit_from_data, read_circuit
from circuiteval.core.errors import InputError
from tests.circuits.helpers import GPT2, placed
from tests.circuits.readers.test_graph_files import CFG, SOURCES, graph, tensors

FILES = Path(__file__).parents[2] / "fixtures" / "edge_files"
PATH = {"input->M0", "M0->L8H6.v", "L8H6->L9H9.q", "L9H9->logits"}
ONE_LAYER = replace(GPT2, n_layers=1, n_heads=2, d_model=8, n_kv_heads=2)
OF_GRAPH = {"input->L0H0.v", "L0H0->M0", "L0H0->logits", "M0->logits"}


def names(circuit, info=GPT2, **choice):
    return set(placed(circuit, info, **choice).selection.members)


def listed(circuit):
    return {str(circuit.wiring.edge(i)) for i in np.flatnonzero(circuit.wiring.marked)}


def said(circuit, info=GPT2, **choice):
    return " ".join(placed(circuit, info, **choice).caveats)


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        if name.endswith((".pt", ".pth")):
            torch.save(content, tmp_path / name)
        else:
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return read_circuit(tmp_path / name)

    return save


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", "edges: [input->M0, M0->L8H6.v, L8H6->L9H9.q, L9H9->logits]"),
        ("a.yaml", "Edges:\n- input -> m0\n- MLP 0 -> a8.h6<v>\n- 8.6 → 9.9.Q\n- [L9H9, logits]"),
        ("a.yaml", "model: gpt2\nedges: input->M0 M0->L8H6.v, L8H6->L9H9.q; L9H9->logits"),
        ("a.yaml", "- input->M0\n- M0->L8H6.v\n- L8H6->L9H9.q\n- L9H9->logits"),
        ("a", "edges:\n  - input->M0\n  - M0->L8H6.v\n  - L8H6->L9H9.q\n  - L9H9->logits"),
        ("a.txt", "# mine\ninput -> M0\nM0->L8H6.v, L8H6->L9H9.q  # inhibition\n\nL9H9->logits\n"),
        ("a.json", {"edges": sorted(PATH)}),
        ("a.json", [name.split("->") for name in PATH]),
    ],
)
def test_every_spelling_gives_the_same_edges(saved, name, content):
    circuit = saved(name, content)
    assert (names(circuit), said(circuit)) == (PATH, "")


def test_a_head_with_no_port_means_all_three():
    assert names(circuit_from_data(["input->L1H2", "L1H2->logits"], "c")) == {
        *(f"input->L1H2.{port}" for port in "qkv"),
        "L1H2->logits",
    }


def test_the_built_in_circuit_equals_its_golden_copy():
    golden = read_circuit(Path(__file__).parents[2] / "golden" / "edges" / "ioi_edges.yaml")
    circuit = placed(catalogue.circuit("ioi_edges"))
    selection = circuit.selection
    assert (len(selection), set(selection.members), circuit.caveats) == (963, names(golden), ())
    assert circuit.roles == catalogue.circuit("ioi").roles


def test_files_of_nodes_stay_files_of_nodes(saved):
    assert saved("a.yaml", "edges: [L9H9]\nmovers: [L9H6]").members_by_role == {"edges": ["L9H9"], "movers": ["L9H6"]}
    assert saved("a.txt", "edges: L9H9\nL9H6  # S2 -> END").wiring is None
    assert saved("a.csv", "node,role\nL9H9,S2->END").wiring is None


@pytest.mark.parametrize(
    ("data", "choice", "message"),
    [
        (["L9H9->M0", "input->L9H9"], {}, "L9H9->M0 is no edge. Write the source first"),
        (["input->L12H0", "L12H0->logits"], {}, "names L12H0"),
        (["input->M0", "M1->logits"], {}, "leaves none of its 2 edges.*: M0 and M1"),
        (["input->M0.q"], {}, "'M0.q' can't end an edge"),
        (["logits->M0"], {}, "'logits' can't begin an edge"),
        (["input->M0->logits"], {}, "isn't an edge"),
        (["input->M0", "L9H9"], {}, "'L9H9' isn't an edge"),
        ({"edges": []}, {}, "It has no edge in"),
        ({"nodes": ["input->M0"]}, {}, "List edges under `edges`"),
        ({"model": "gpt2", "edges": {"input->M0": 1}}, {}, "scores go under `scores`"),
        ({"edges": {"input->M0": 1}}, {}, "scores go under `scores`"),
        ({"scores": {"input->M0": 1, "input -> m0": 2}}, {}, "names input->M0 twice"),
        ({"scores": {"input->L0H0": 1}}, {}, "stands for three edges"),
        ({"edges": sorted(PATH), "roles": {"a": {"nodes": "M0", "at": "END"}}}, {}, "circuit.positions=false"),
        (sorted(PATH), {"top_edges": 2}, "needs edge scores"),
        ({"scores": {"input->logits": 1}}, {"top_edges": 2}, "between 1 and 1"),
        ({"scores": {"input->logits": 1, "M0->M1": 2}}, {"top_edges": 1}, "Raise circuit.top_edges"),
        (sorted(PATH), {"top_edges": 2, "top_k": 2}, "top_k is for nodes, and circuit.top_edges for edges"),
        (sorted(PATH), {"level": "edges", "universe": "heads"}, "universe is for nodes"),
        (sorted(PATH), {"select": "greedy"}, "Say how many"),
        (["L9H9"], {"level": "edges"}, "has no edges"),
    ],
)
def test_a_mistake_is_named(data, choice, message):
    with pytest.raises(InputError, match=message):
        placed(circuit_from_data(data, "c"), **choice)


def test_a_parallel_model_has_no_edge_from_a_head_to_its_own_mlp():
    with pytest.raises(InputError, match="blocks are parallel"):
        names(circuit_from_data(["input->L0H0", "L0H0->M0", "M0->logits"], "c"), replace(GPT2, parallel=True))


def test_what_dangles_or_lies_on_no_edge_is_named():
    circuit = read_circuit(FILES / "graph_dangling.json")
    assert names(circuit) == PATH
    assert "Pruning left 4 of its 5 edges" in said(circuit) and said(circuit).endswith("logits: M4.")
    assert "aren't in the circuit: L1H1." in said(circuit_from_data({"edges": sorted(PATH), "nodes": "L1H1 M0"}, "c"))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("form", ["new.json", "old.json", "graph.pt"])
def test_every_form_of_a_graph_gives_the_same_edges_and_scores(saved, form, sign):
    data = tensors(sign) if form == "graph.pt" else graph(sign)
    if form == "old.json":
        data["cfg"] = {key: value for key, value in CFG.items() if key != "d_model"}
        data["nodes"] = {name: entry["in_graph"] for name, entry in data["nodes"].items()}
    read = saved(form, data)
    circuit = placed(read, ONE_LAYER)
    selection = circuit.selection
    assert set(selection.members) == OF_GRAPH
    assert circuit.ranking.scores[selection.mask].tolist() == [3, 1, 2, 1]
    assert names(read, ONE_LAYER, top_edges=2) == {"input->L0H0.v", "L0H0->logits"}


@pytest.mark.parametrize("choice", [{"top_k": 2}, {"universe": "heads_and_mlps"}])
def test_the_nodes_of_an_edge_circuit_must_be_asked_for(choice):
    with pytest.raises(InputError, match=r"Add circuit\.level=nodes"):
        names(circuit_from_data(graph(), "g"), ONE_LAYER, **choice)
    assert names(circuit_from_data(graph(), "g"), ONE_LAYER, level="nodes", **choice) == {"L0H0", "M0"}


def test_a_graph_is_judged_at_the_level_of_what_it_chooses_or_scores():
    def level(data):
        return placed(circuit_from_data(data, "g"), ONE_LAYER).selection.graph.level

    assert (level(graph(edges=[])), level(graph(chosen=[], edges=[]))) == ("nodes", "edges")
    by_nodes = graph(chosen=[], edges=[], sign=0)
    by_nodes["nodes"] = {name: {"in_graph": False, "score": 1} for name in SOURCES}
    assert level(by_nodes) == "nodes"


def test_edges_are_chosen_by_size_even_where_the_sign_is_unclear():
    data = graph(chosen=[], edges=[])
    data["edges"]["input->a0.h0<v>"]["score"] = -3.0
    circuit = placed(circuit_from_data(data, "g"), ONE_LAYER, top_edges=2)
    selection = circuit.selection
    assert (len(selection), circuit.score_convention) == (2, None)


def test_edges_with_no_score_are_not_passed_over_in_silence():
    circuit = circuit_from_data({"edges": sorted(PATH), "scores": {"input->logits": 1}}, "c")
    assert "the 4 edges that it lists with no score" in said(circuit, top_edges=1)


def test_the_impossible_cells_of_a_pt_file_are_no_edges(saved):
    data = tensors()
    data["edges_in_graph"][3, :-1] = data["edges_in_graph"][2, :6] = True
    data["edges_scores"][3, :-1] = 100
    circuit = saved("graph.pt", data)
    assert names(circuit, ONE_LAYER) == OF_GRAPH
    assert names(circuit, ONE_LAYER, top_edges=2) == {"input->L0H0.v", "L0H0->logits"}
    assert "4 of 13 edges" in said(circuit, ONE_LAYER, level="nodes")
    assert names(circuit, ONE_LAYER, level="nodes", top_k=1) == {"L0H0"}


@pytest.mark.parametrize("level", ["edges", "nodes"])
def test_a_graph_for_another_architecture_is_refused(level):
    with pytest.raises(InputError, match="another architecture: its parallel_attn_mlp is true"):
        placed(read_circuit(FILES / "graph_parallel_other_model.json"), level=level)
    with pytest.raises(InputError, match="another architecture: its d_model is 768"):
        placed(read_circuit(FILES / "graph_dangling.json"), replace(GPT2, d_model=1024), level=level)


@pytest.mark.parametrize(("in_json", "in_pt"), [("neurons", "neurons_in_graph"), ("neurons_scores", "neurons_scores")])
def test_a_graph_with_neurons_is_refused(saved, in_json, in_pt):
    data = graph()
    data["nodes"]["m0"][in_json] = [1, 0] * 4
    for name, content in (("g.json", data), ("g.pt", tensors() | {in_pt: torch.eye(4, 8)})):
        with pytest.raises(InputError, match="chooses or scores EAP-IG's neurons"):
            saved(name, content)
    assert names(saved("g.pt", tensors() | {in_pt: None}), ONE_LAYER) == OF_GRAPH


def test_edge_prunings_file():
    circuit = read_circuit(FILES / "edge_pruning_edges.json")
    want = {"input->M0", "M0->L5H5.k", "L5H5->L8H6.v", "L8H6->L9H9.q", "M0->L9H9.v", "L9H9->logits"}
    assert names(circuit) == want
    with pytest.raises(InputError, match="by key-value head"):
        names(circuit, replace(GPT2, n_kv_heads=4))


def test_edge_pruning_never_ablates_embeddings_that_it_doesnt_list(saved):
    circuit = saved("edges.json", [["m0", "a1.h2.v"], ["a1.h2", "resid_post"]])
    fed = {f"input->{end}" for end in ("M0", "L1H2.q", "L1H2.k", "L1H2.v", "logits")}
    assert names(circuit) == {"M0->L1H2.v", "L1H2->logits", *fed} and "never ablates" in said(circuit)
    circuit = saved("edges.json", [["tok_embeds", "m0"], ["pos_embeds", "m0"], ["m0", "resid_post"]])
    assert names(circuit) == {"input->M0", "M0->logits"} and "Position embeddings" in said(circuit)


def test_acdcs_files():
    want = {"L9H9->logits", "L8H6->L9H9.q", "M0->L9H9.v"}
    assert listed(read_circuit(FILES / "acdc_subgraph.pth")) == want
    drawn = read_circuit(FILES / "acdc_graph.gv")
    assert listed(drawn) == {*want, "input->M0"}
    assert names(drawn) == {"input->M0", "M0->L9H9.v", "L9H9->logits"} and said(drawn).endswith("L8H6.")


def test_graphviz_as_acdc_writes_it_with_indices_and_styles(saved):
    text = """strict digraph "" {
\tgraph [bgcolor=transparent,\n\t\tlayout=dot\n\t];
\tnode [label="\\N"];
\t"<m0_[:]>"\t[color=black,\n\t\tfillcolor="#e6f5c9",\n\t\tstyle="filled, rounded"];
\t"<embed_[:]>" -> "<m0_[:]>"\t[color="#fff2ae",\n\t\tpenwidth=0.6];
\t<m0> -> "<a1.2_k_[:, :, 2]>" -> "<a1.2_[:, :, 2]>" -> <resid_post>;
\t// "<m1>" -> "<m2>";
}"""
    assert names(saved("g.gv", text)) == {"input->M0", "M0->L1H2.k", "L1H2->logits"}
    assert "counts for all three" in said(saved("g.dot", text.replace("_k_", "_")))
    with pytest.raises(InputError, match="Invalid Graphviz at line"):
        saved("g.gv", text[:-1])


@pytest.mark.parametrize(("quote", "colon"), [('"', ":"), ("", ":"), ('"', "COLON")])
def test_graphviz_with_acdcs_full_names(saved, quote, colon):
    links = [
        ("blocks.0.hook_resid_pre[:]", "blocks.0.hook_mlp_in[:]"),
        ("blocks.0.hook_mlp_out[:]", "blocks.1.hook_k_input[:, :, 2]"),
        ("blocks.1.hook_k_input[:, :, 2]", "blocks.1.attn.hook_k[:, :, 2]"),
        ("blocks.1.attn.hook_k[:, :, 2]", "blocks.1.attn.hook_result[:, :, 2]"),
        ("blocks.1.attn.hook_result[:, :, 2]", "blocks.11.hook_resid_post[:]"),
    ]
    arrows = "".join(f"\t{quote}<{a}>{quote} -> {quote}<{b}>{quote}\t[penwidth=0.6];\n" for a, b in links)
    circuit = saved("g.gv", f'strict digraph "" {{\n{arrows.replace(":", colon)}}}')
    assert (names(circuit), said(circuit)) == ({"input->M0", "M0->L1H2.k", "L1H2->logits"}, "")


def test_acdc_can_cut_a_port_off_inside_its_head(saved):
    head, whole = (None, None, 2), (None,)
    links = {("blocks.11.hook_resid_post", whole, "blocks.1.attn.hook_result", head): True}
    for port in "qv":
        links["blocks.1.attn.hook_result", head, f"blocks.1.attn.hook_{port}", head] = True
        links[f"blocks.1.attn.hook_{port}", head, f"blocks.1.hook_{port}_input", head] = port == "v"
        links[f"blocks.1.hook_{port}_input", head, "blocks.0.hook_resid_pre", whole] = True
    assert names(saved("subgraph.pth", links)) == {"input->L1H2.v", "L1H2->logits"}
