"""`load_circuit`, and what can be done with its result."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuiteval import InputError, catalogue, evaluate, load_circuit, load_result
from circuiteval.core.paths import ROOT
from tests import tiny
from tests.command_line import rows_of

NODES = ["L0H0", "L0H1", "L1H2", "M1"]
PLACES = ["END", "S2", "IO"]
EDGES = ["input->M0", "M0->L1H2", "L1H2->logits", "M0->logits"]


def at(nodes, *positions):
    return {"nodes": nodes, "at": list(positions)}


def cells(circuit):
    """Return the (node, token) pairs that it covers, where the tokens are PLACES and one with no name."""
    covered = set()
    for node, positions in circuit.stated.members:
        for name in positions or ["OTHER()"]:
            left_out = name.removeprefix("OTHER(").removesuffix(")").split("/")
            tokens = {*PLACES, "unnamed"} - set(left_out) if name.startswith("OTHER") else {name}
            covered |= {(str(node), token) for token in tokens}
    return covered


roles = st.builds(
    lambda nodes, positions: at(sorted(nodes), *sorted(positions)),
    st.sets(st.sampled_from(NODES), min_size=1),
    st.sets(st.sampled_from(PLACES), max_size=2),
)
circuits = st.dictionaries(st.sampled_from(["a", "b", "at END"]), roles, min_size=1).map(
    lambda by_role: load_circuit({"roles": by_role})
)


@settings(max_examples=60)
@given(circuits, circuits)
def test_the_operators_act_on_pairs_of_a_node_and_a_token_and_a_saved_file_is_the_same(tmp_path_factory, one, other):
    file = tmp_path_factory.getbasetemp() / "combined.yaml"
    pairs = [(one + other, set.union), (one - other, set.difference), (one & other, set.intersection)]
    for combined, operation in pairs:
        assert cells(combined) == operation(cells(one), cells(other))
        combined.save(file)
        assert load_circuit(file) == combined
    assert (other in one) == (cells(other) <= cells(one))


def test_a_name_means_a_member_wherever_it_stands():
    ioi = load_circuit("ioi")
    assert (len(ioi), "l9h9" in ioi, (9, 9) in ioi, "L9H8" in ioi) == (26, True, True, False)
    assert ioi + "L9H9" == ioi
    assert ioi & "L9H9" == load_circuit(at(["L9H9"], "END"))
    assert set(ioi) - set(ioi - ["L9H9", "L5H5"]) == {"L9H9", "L5H5"}
    assert ioi - "L9H9" + at(["L9H9"], "END") == ioi
    assert (ioi - "L9H9").stated.members_by_role["name_mover"] == ["L9H6", "L10H0"]
    assert len(ioi) == 26 and repr(ioi - "L9H9") == "<Circuit: 25 heads>"


def test_taking_out_the_last_mlp_leaves_it_ablated(tiny_model, tmp_path):
    smaller = load_circuit(["L0H1", "M2"]) - "M2"
    smaller.save(tmp_path / "smaller.yaml")
    rows = rows_of(tiny.solved_prompts())
    stated = {"nodes": ["L0H1"], "universe": "heads_and_mlps"}
    results = [
        evaluate(tiny_model, each, rows, "faith", settings={"baseline.sets": 0})
        for each in (smaller, tmp_path / "smaller.yaml", stated)
    ]
    assert {(each.universe, each.metric("FAITH.normalized").value) for each in results} == {
        ("heads_and_mlps", results[2].metric("FAITH.normalized").value)
    }


def test_edges_count_by_port_and_a_node_takes_its_edges_with_it(tiny_model, tmp_path):
    circuit = load_circuit(EDGES)
    assert (len(circuit), "M0 -> L1H2.k" in circuit, "L1H2" in circuit, "L1H1" in circuit) == (6, True, True, False)
    assert list(circuit - "L1H2") == ["input->M0", "M0->logits"]
    changed = circuit - "M0->L1H2.q" + {"edges": ["input->logits"], "at": ["END"]}
    changed.save(tmp_path / "edges.yaml")
    assert load_circuit(tmp_path / "edges.yaml") == changed
    result = evaluate(tiny_model, changed, rows_of(tiny.solved_prompts()), "faith", settings={"baseline.sets": 0})
    assert result.setup.circuit.selection.members == dict.fromkeys(changed, ()) | {"input->logits": ("END",)}


def test_an_mlp_stands_for_its_neurons(tmp_path):
    circuit = load_circuit(["M0", "M1N3", "M1N4", "M2N3"])
    assert "M0N17" in circuit
    assert set(circuit - "M1") == {"M0", "M2N3"}
    assert set(circuit & ["M0N5", "M1"]) == {"M0N5", "M1N3", "M1N4"}
    placed = load_circuit({"roles": {"all": at(["M0"], "END", "S2"), "one": at(["M0N5"], "END")}}) - at(["M0"], "END")
    placed.save(tmp_path / "placed.yaml")
    assert load_circuit(tmp_path / "placed.yaml") == placed


def test_a_combination_leaves_out_the_prompts_of_both_and_keeps_the_first_ones_setup(tmp_path):
    one, other = (
        load_circuit({"nodes": [node], "ranked_on": [node], "setup": {"ablation": ablation}, "model": model})
        for node, ablation, model in (("L0H0", "zero", "gpt2"), ("L0H1", "resample", "openai-community/gpt2"))
    )
    (one + other).save(tmp_path / "both.yaml")
    stated = load_circuit(tmp_path / "both.yaml").stated
    assert (stated.ranked_on, stated.setup.ablation, stated.model) == ({"L0H0", "L0H1"}, "zero", "gpt2")


@pytest.mark.parametrize("name", catalogue.circuit_names())
def test_a_built_in_circuit_is_saved_with_its_roles(name, tmp_path):
    circuit = load_circuit(name)
    circuit.save(tmp_path / "copy.yaml")
    copy = load_circuit(tmp_path / "copy.yaml")
    assert copy == circuit
    assert (copy.stated.roles, copy.stated.task) == (circuit.stated.roles, circuit.stated.task)


def test_another_tools_graph_still_asks_for_its_counterfactual_once_it_is_saved(tiny_model, tmp_path):
    (tmp_path / "theirs.gv").write_text('digraph { "<embed>" -> "<m0>"; "<m0>" -> "<resid_post>" }')
    load_circuit(tmp_path / "theirs.gv").save(tmp_path / "ours.yaml")
    with pytest.raises(InputError, match="doesn't say which of them it was found with"):
        evaluate(tiny_model, tmp_path / "ours.yaml", "ioi")


def test_it_takes_a_table_with_the_settings_that_read_it_and_a_ranking_for_evaluate(tiny_model):
    table = pd.DataFrame({"node": ["L0H0", "L0H1"], "good": [True, False]})
    assert list(load_circuit(table, settings={"circuit.columns": {"in_graph": "good"}})) == ["L0H0"]
    ranking = load_circuit({"scores": {"L0H0": 1, "L0H1": 3}})
    assert "a ranking" in repr(ranking) and ranking._repr_html_() is None
    result = evaluate(tiny_model, ranking, protocols="weights", settings={"circuit.top_k": 1})
    assert list(result.setup.circuit.selection.members) == ["L0H1"]
    assert result.circuit is None


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: load_circuit("ioi") - "L9H8", "doesn't have 'L9H8'"),
        (lambda: load_circuit("ioi") + "name_mover", "isn't a head"),
        (lambda: load_circuit("ioi") + 3, "must be a circuit"),
        (lambda: load_circuit("ioi") + load_circuit("sums"), "can't be combined"),
        (lambda: load_circuit(EDGES) + "L2H0", "Can't add 6 edges and 1 node"),
        (lambda: load_circuit(EDGES) - at(["L1H2"], "END"), "Can't subtract"),
        (lambda: load_circuit(EDGES) in load_circuit(["M0", "L1H2"]), "Can't compare"),
        (lambda: load_circuit(["M0", "M1N3"]) - "M0N1", "out of the whole M0"),
        (lambda: load_circuit(at(["M0"], "OTHER(END)")) & at(["M0"], "S2"), "overlaps"),
        (lambda: len(load_circuit({"scores": {"L0H0": 1}})), "only ranks"),
        (lambda: load_circuit("ioi").save("ioi.json"), "saved as YAML"),
        (lambda: load_circuit([["a0.h1", "resid_post"]]).save("never.yaml"), "depends on the model"),
        (lambda: load_circuit("ioi", settings={"circuit.top_k": 3}), "Give circuit.top_k to evaluate"),
        (lambda: load_circuit(None), "must be a built-in name"),
        (lambda: evaluate("gpt2", load_circuit("ioi"), settings={"circuit.helpful": "positive"}), "has been read"),
    ],
)
def test_what_is_ambiguous_is_refused(act, message):
    with pytest.raises(InputError, match=message):
        act()


def test_a_found_circuit_of_the_last_release_opens_as_its_file_does():
    folders = {file.parent for file in (ROOT / "tests/fixtures/releases").rglob("discover.ranked_on.csv")}
    assert folders
    for folder in (each.parent for each in folders):
        assert load_result(folder).circuit == load_circuit(folder / "circuit.yaml")
        with pytest.raises(InputError, match="tables=False"):
            _ = load_result(folder, tables=False).circuit
