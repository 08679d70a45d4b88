"""`discover` from the command line to the fifteen, on tiny models."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from circuiteval import InputError, evaluate, load_result
from circuiteval.protocols.discovery.discover.finders import FINDERS, Finder
from circuiteval.protocols.discovery.discover.ranking import FoldScores
from circuiteval.reporting.prose.methods import methods_of
from tests import command_line, tiny
from tests.circuits import running
from tests.command_line import rows_of, run, write_prompts
from tests.engine.edge_helpers import PLANTED, planted
from tests.reporting.helpers import page_text

pytestmark = pytest.mark.slow
judge = running.judge

TEMPLATES = f"""
lists: {{word: [{", ".join(tiny.WORDS[:6])}]}}
slots: {{A: word, B: word, C: word}}
answer: " {{A}}"
wrong: " {{B}}"
counterfactual: {{A: "{{C}}"}}
templates: ["ba {{A}} ko {{B}} ti"]
"""


@pytest.fixture
def given(setup):
    return [text for text in setup if not text.startswith("circuit")]


@pytest.fixture(scope="module")
def found(tiny_model, tmp_path_factory):
    """In a folder whose name needs quoting."""
    folder = tmp_path_factory.mktemp("found") / "it's a, b"
    prompts = write_prompts(folder.parent / "prompts.jsonl", tiny.solved_prompts(n=40, lengths=(5, 7)))
    own = {"baseline.sets": 2, "seed": 3, "device": "cpu", "protocol.within": 0.4, "protocol.method": "eap_ig"}
    return evaluate(tiny_model, None, prompts, "discover", "resample", settings=own, output=folder)


def result_of(*arguments):
    assert run(*arguments, "hydra.run.dir=out") == 0
    return load_result("out")


def said(result):
    return " ".join(caveat.text for caveat in result.caveats)


def in_python(model, prompts=None, ablation="counterfactual", universe="auto", **own):
    rows = rows_of(prompts or tiny.solved_prompts(model))
    settings = {f"protocol.{key}": value for key, value in ({"training_steps": 4} | own).items()}
    settings |= {"baseline.sets": 2, "circuit.universe": universe}
    return evaluate(model, None, rows, "discover", ablation, tokenizer=tiny.hf_tokenizer(), settings=settings)


@pytest.mark.parametrize(("family", "method"), [("gpt2", "eap_ig"), ("neox", "eap"), ("llama", "eap_ig")])
def test_a_planted_circuit_of_edges_is_found_exactly(family, method):
    result = in_python(planted(family), method=method, size=len(PLANTED))
    assert set(result.provenance["circuit_edges"]) == set(PLANTED)
    assert result.metric("DISCOVER.faithfulness").value == pytest.approx(1, abs=1e-4)
    assert result.metric("DISCOVER.stability").value == 1 and set(result.tables["discover.circuit"]["share"]) == {1}
    assert not result.tables["discover.scores"]["score"][len(PLANTED) :].any()


@pytest.mark.parametrize("method", ["eap_ig", "eap", "exact"])
def test_planted_nodes_are_found_with_no_size_given(method):
    result = in_python(planted("gpt2"), universe="heads_and_mlps", level="nodes", method=method, within=0.001)
    assert (result.universe, list(result.provenance["circuit_nodes"])) == ("heads_and_mlps", ["L0H2", "M2"])


def test_another_method_needs_only_its_entry(monkeypatch):
    def by_number(context, settings):
        return FoldScores(context.graph, np.tile(np.arange(len(context.graph), dtype=float), (2, 1)), np.ones(2))

    monkeypatch.setitem(FINDERS, "eap", Finder(by_number, "its number"))
    result = in_python(tiny.hf_model("gpt2"), level="nodes", method="eap", size=2)
    assert list(result.provenance["circuit_nodes"]) == ["L2H2", "L2H3"]
    assert "Each node's score was its number." in methods_of(result)


def test_exact_scores_are_patchings_effects(judge):
    effects = judge("patching", None).tables["patching.nodes"].set_index("node")["effect"]
    own = {"protocol.level": "nodes", "protocol.method": "exact", "protocol.held_out": 0}
    scores = judge("discover", None, own).tables["discover.scores"].set_index("node")["score"]
    np.testing.assert_allclose(scores, effects[scores.index], atol=1e-6)


def test_the_size_is_the_first_on_the_curve_that_is_near_enough(found):
    curve = found.tables["discover.curve"].set_index(["prompts", "size"])
    size = found.metric("DISCOVER.size_before_pruning").value
    assert size == curve.loc["ranking"].query("abs(f - 1) <= 0.4").index.min()
    assert found.metric("DISCOVER.size").value == curve.loc["ranking", size]["after_pruning"]
    for side, name in (("ranking", "faithfulness_seen"), ("held_out", "faithfulness")):
        assert found.metric(f"DISCOVER.{name}").value == pytest.approx(curve.loc[side, size]["f"])
    assert found.metric("DISCOVER.faithfulness").baseline.sets == found.metric("DISCOVER.stability").baseline.sets == 2
    assert "found on 20 of the prompts, and measured on the other 20" in methods_of(found)


def test_the_printed_command_judges_the_same_circuit_on_the_held_out_prompts(found, setup):
    command = found.protocols["discover"].next_step.command
    assert command in page_text(found.folder) and "+protocol=all" in command
    judged = result_of(*shlex.split(command)[3:], "protocol.only=[faith]")
    ours, theirs = found.metric("DISCOVER.faithfulness"), judged.metric("FAITH.normalized")
    assert (theirs.value, *theirs.ci, *theirs.baseline.values) == pytest.approx(
        (ours.value, *ours.ci, *ours.baseline.values), abs=1e-5
    )
    assert judged.provenance["circuit_hash"] == found.provenance["circuit_hash"]
    assert "also ranked" not in said(judged) and "had been found on other prompts" in methods_of(judged)
    rows = [json.loads(line) for line in (found.folder / "held_out.jsonl").read_text().splitlines()]
    assert len(rows) == 20 and all(row["template"] and row["positions"] for row in rows)


def test_the_held_out_prompts_change_nothing_that_was_found():
    model, prompts = tiny.hf_model("gpt2"), tiny.solved_prompts(n=20, lengths=(5, 7))
    first = in_python(model, prompts, "mean_pooled", split_by="template", size=40)
    (held_out,) = set(first.tables["discover.held_out"]["template"])
    others = [p for p in tiny.solved_prompts(n=20, lengths=(5, 7), seed=1) if p.template == held_out]
    second = in_python(
        model, [p for p in prompts if p.template != held_out] + others, "mean_pooled", split_by="template", size=40
    )
    assert first.tables["discover.scores"].equals(second.tables["discover.scores"])
    assert first.metric("DISCOVER.ld_full").value != second.metric("DISCOVER.ld_full").value


def test_the_graph_file_has_the_circuit_and_the_scores_with_helpful_positive(found, judge):
    graph = json.loads((found.folder / "importances.json").read_text())
    assert graph["cfg"] == {"n_layers": tiny.LAYERS, "n_heads": tiny.HEADS, "d_model": 32, "parallel_attn_mlp": False}
    scores = found.tables["discover.scores"].set_index("edge")["score"]
    assert graph["edges"]["a0.h1->a2.h3<k>"]["score"] == scores["L0H1->L2H3.k"]
    assert sum(entry["score"] for name, entry in graph["edges"].items() if name.endswith("logits")) > 0
    size = int(found.metric("DISCOVER.size_before_pruning").value)
    for top in (None, size):
        judged = judge("c22", found.folder / "importances.json", {"circuit.top_edges": top})
        assert judged.provenance["circuit_edges"] == found.provenance["circuit_edges"]
        assert "resample ablation" in judged.provenance["score_convention"] and "doesn't say" not in said(judged)


@pytest.mark.parametrize("universe", ["heads", "heads_and_mlps"])
def test_both_files_of_a_node_circuit_keep_its_universe(judge, universe):
    own = {"protocol.level": "nodes", "protocol.method": "eap", "protocol.size": 3, "circuit.universe": universe}
    found = judge("discover", None, own, output="found")
    for file in ("circuit.yaml", "importances.json"):
        judged = judge("faith", found.folder / file, prompts=found.folder / "held_out.jsonl")
        assert judged.universe == universe
        assert judged.metric("FAITH.normalized").value == pytest.approx(
            found.metric("DISCOVER.faithfulness").value, abs=1e-5
        )


def test_with_nothing_held_out_it_says_so_and_the_same_prompts_are_refused(judge):
    keys = {"protocol.held_out": 0, "protocol.metric": "kl", "protocol.training_steps": 4}
    result = judge("discover", None, keys, output="all")
    assert result.metric("DISCOVER.faithfulness").verdict == "undefined" and "on other prompts" in said(result)
    assert result.metric("DISCOVER.faithfulness_seen").n == 24 and result.metric("DISCOVER.kl_circuit").value > 0
    assert not Path("all/held_out.jsonl").exists() and result.protocols["discover"].next_step is None
    with pytest.raises(InputError, match="was found on 24 of these 24 prompts"):
        judge("c22", "all/circuit.yaml")
    judged = judge("c22", "all/circuit.yaml", {"prompts.fresh": False})
    assert "24 of these 24 prompts also ranked" in said(judged)
    assert "had been found on 24 of these prompts" in methods_of(judged)


def test_the_rows_that_found_a_circuit_are_left_out(found, judge):
    judged = judge("c22", found.folder / "circuit.yaml", prompts=found.folder.parent / "prompts.jsonl")
    assert (judged.provenance["prompts_n"], judged.provenance["prompts_seen"]) == (20, 0)
    assert "We left out 20 of the 40 rows" in methods_of(judged)


def test_templates_never_draw_the_prompts_that_found_a_circuit(judge):
    Path("task.yaml").write_text(TEMPLATES)  # it has 30 prompts
    judge("patching", None, {"prompts.n": 15}, "task.yaml", output="ranked")

    def seen(keys):
        keys = {"prompts.n": 15, "circuit.top_k": 3, "seed": 1} | keys
        return judge("c22", "ranked/ranking.json", keys, "task.yaml").provenance["prompts_seen"]

    assert seen({"prompts.fresh": False}) > 0
    assert seen({}) == 0
    with pytest.raises(InputError, match="Can't draw 16 fresh prompts"):
        seen({"prompts.n": 16})


def test_if_no_size_is_faithful_it_takes_the_nearest_and_says_so():
    result = in_python(tiny.hf_model("gpt2"), level="nodes", method="eap_ig", within=1e-6)
    curve = result.tables["discover.curve"].query("prompts == 'ranking'")
    assert "No size up to 5 nodes" in said(result)
    assert curve.loc[(curve["f"] - 1).abs().idxmin(), "chosen"]


def test_a_size_that_prunes_to_nothing_keeps_the_scores(judge):
    keys = {"protocol.size": 1, "protocol.method": "eap_ig"}
    result = judge("discover", None, keys, ablation="counterfactual", output="out")
    assert result.metric("DISCOVER.size").value == 0 and "Raise protocol.size" in str(result)
    assert result.metric("DISCOVER.faithfulness").verdict == "undefined"
    assert Path("out/importances.json").exists() and not Path("out/circuit.yaml").exists()


def test_resume_gives_the_same_circuit_and_files_and_only_for_the_same_settings(given, capsys):
    asked = ["+protocol=discover", *given, "protocol.size=30", "protocol.training_steps=4", "resume=true"]
    assert run(*asked, "hydra.run.dir=outputs/first") == 0
    first, again = load_result("outputs/first"), result_of(*asked)
    assert again.protocols["discover"].reused_from and methods_of(again) == methods_of(first)
    for file in ("circuit.yaml", "held_out.jsonl", "importances.json"):
        assert Path("out", file).read_text() == Path("outputs/first", file).read_text()
    assert 'circuit.path="out/circuit.yaml"' in capsys.readouterr().out
    assert not result_of(*asked, "protocol.steps=2").protocols["discover"].reused_from


def test_a_users_own_circuit_file_is_neither_moved_by_other_runs_nor_overwritten(judge):
    Path("out").mkdir()
    Path("out/circuit.yaml").write_text("nodes: [L0H1]")
    for _ in range(2):
        judge("c22", "out/circuit.yaml", output="out")
    with pytest.raises(InputError, match="would write over"):
        judge("discover", None, {"protocol.level": "nodes"}, output="out")
    assert Path("out/circuit.yaml").read_text() == "nodes: [L0H1]"
    assert load_result("out").choices["protocol"] == "c22"


def test_prompts_that_show_no_behaviour_are_refused_before_any_score(monkeypatch):
    monkeypatch.setattr("circuiteval.engine.attribution.gradients.attribute", None)
    model = tiny.hf_model("gpt2")
    with pytest.raises(InputError, match="can't do the task on the 12 ranking prompts"):
        in_python(model, [replace(each, answer=each.wrong, wrong=each.answer) for each in tiny.solved_prompts()])

    # The counterfactuals differ in a word that this model can't tell from the prompts' own.
    ko, ba = (tiny.tokenizer().pieces(word)[0] for word in (" ko", " ba"))
    model.get_input_embeddings().weight.data[ba] = model.get_input_embeddings().weight.data[ko]
    twins = [replace(each, counterfactual=each.text.replace(" ko", " ba", 1)) for each in tiny.solved_prompts(model)]
    with pytest.raises(InputError, match="LD stays as it is when all 262 edges are ablated"):
        in_python(model, twins)


@pytest.mark.usefixtures("no_weights")
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompts.n": 8}, "too few prompts to split"),
        ({"protocol.split_by": "template"}, "these prompts have one template"),
        ({"protocol.method": "exact"}, "or set protocol.level=nodes"),
        ({"protocol.method": "eap", "protocol.metric": "kl"}, "The KL's gradient is 0"),
        ({"protocol.size": 263}, "there are only 262 edges"),
        ({"protocol.held_out": 1}, "less than 1"),
        ({"protocol.steps": 1000000}, "less than or equal to 100"),
        ({"protocol.retrainings": 1}, "Give 2 or more, or 0 to skip it"),
        ({"protocol.training_steps": 10**9}, "less than or equal to 100000"),
        ({"circuit.level": "nodes"}, "protocol.level and protocol.size say what to find"),
        ({"circuit.universe": "heads"}, "Add protocol.level=nodes"),
    ],
)
def test_mistakes_are_refused_before_the_weights_load(judge, keys, message):
    with pytest.raises(InputError, match=message):
        judge("discover", None, keys)


def test_a_given_circuit_is_refused(given, no_weights, capsys):
    assert run("+protocol=discover", *given, "circuit=ioi") == 2
    assert "Set circuit=none" in " ".join(capsys.readouterr().err.split())


def test_it_runs_alone(tiny_model):
    with pytest.raises(InputError, match="runs alone"):
        evaluate(tiny_model, None, command_line.rows_of(tiny.prompts()), ["discover", "faith"])


def test_another_architecture_is_told_to_find_nodes_and_can():
    model = tiny.hf_model("opt")
    with pytest.raises(InputError, match=r"opt architecture.*protocol\.level=nodes"):
        in_python(model)
    assert in_python(model, level="nodes", size=2).metric("DISCOVER.size").value == 2
