"""A circuit is judged with the set-up that found it, and a run never makes up what it wasn't given."""

import json
from pathlib import Path

import pytest
import yaml

from circuiteval import InputError, evaluate, load_result
from tests import tiny
from tests.circuits.running import without_report
from tests.command_line import run, write_prompts

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[1] / "fixtures" / "found_v2"  # as the release with result.json 2 wrote them
QUICK = {"baseline.sets": 0, "device": "cpu"}
TASK = {
    "lists": {"word": tiny.WORDS[:12]},
    "slots": {"A": "word", "B": "word", "C": "word"},
    "answer": " {A}",
    "wrong": " {B}",
    "counterfactual": {"A": "{C}"},
    "counterfactuals": {"other": {"description": "a"}, "second": {"description": "b", "counterfactual": {"B": "{C}"}}},
    "variants": {"AB": {"one": "{A}", "two": "{B}"}, "BA": {"one": "{B}", "two": "{A}"}},
    "templates": ["ba {one} ko {two} ti", "du {one} ne {two} mu"],
}


@pytest.fixture
def task(tmp_path):
    (tmp_path / "task.yaml").write_text(yaml.safe_dump(TASK, sort_keys=False))
    return tmp_path / "task.yaml"


@pytest.mark.parametrize("ablation", ["counterfactual", "resample", "zero"])
def test_its_two_files_alone_give_its_figure_again(tiny_model, tmp_path, ablation):
    settings = QUICK | {"model.bos": False, "seed": 3, "protocol.size": 30, "protocol.training_steps": 4}
    prompts = write_prompts(tmp_path / "prompts.jsonl", tiny.solved_prompts(n=40, lengths=(5, 7)))
    found = without_report(
        tiny_model, None, prompts, "discover", ablation, settings=settings, output=tmp_path / "found"
    )
    for file in ("circuit.yaml", "importances.json"):
        judged = evaluate(tiny_model, found.folder / file, found.folder / "held_out.jsonl", "faith", settings=QUICK)
        assert (judged.choices["ablation"], judged.provenance["bos"]) == (ablation, False)
        assert judged.metric("FAITH.normalized").value == pytest.approx(found.metric("DISCOVER.faithfulness").value)


def test_a_ranking_is_judged_with_its_counterfactual_unless_the_user_chooses(tiny_model, task, tmp_path):
    settings = QUICK | {"prompts.n": 20}
    asked = settings | {"prompts.counterfactual": "second", "model.bos": False}
    without_report(tiny_model, None, task, "patching", "counterfactual", settings=asked, output=tmp_path / "ranked")

    def judged(*ablation, **own):
        ranking, given = tmp_path / "ranked" / "ranking.json", settings | {"circuit.top_k": 2} | own
        made = evaluate(tiny_model, ranking, task, "c22", *ablation, settings=given).provenance
        return made["ablation"], made["counterfactual"], made["bos"], made["prompts_seen"]

    with pytest.raises(InputError, match=r"circuit\.top_k=N"):
        judged(**{"circuit.top_k": None})
    assert judged() == ("counterfactual", "second", False, 0)
    assert judged("mean", **{"prompts.counterfactual": "other", "model.bos": True}) == ("mean", "other", True, 0)


def test_a_released_circuit_opens_and_gives_the_figure_that_it_was_found_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.save_model("tiny")
    judged = evaluate("./tiny", RELEASED / "circuit.yaml", RELEASED / "held_out.jsonl", "faith", settings=QUICK)
    assert judged.provenance["ablation"] == "counterfactual"
    assert judged.metric("FAITH.normalized").value == pytest.approx(0.08323, abs=1e-4)


def test_another_tools_graph_is_ablated_with_counterfactuals_and_must_name_one(setup, task, tmp_path, capsys):
    edges = [["tok_embeds", "m0"], ["m0", "resid_post"]]
    (tmp_path / "theirs.json").write_text(json.dumps(edges))
    given = ["check", *(text for text in setup if not text.startswith("circuit"))]
    given += ["circuit=file", "circuit.path=theirs.json"]
    on_task = [f"prompts.path={task}", "prompts.n=20"]
    assert run(*given) == 0
    assert "Ablation: counterfactual" in capsys.readouterr().out
    assert run(*given, *on_task) == 2
    assert "prompts.counterfactual=second" in capsys.readouterr().err
    assert run(*given, *on_task, "prompts.counterfactual=second") == 0


def test_the_command_line_takes_the_circuits_ablation(setup):
    Path("mine.yaml").write_text("nodes: [L0H1]\nsetup: {ablation: zero}\n")
    given = [text for text in setup if not text.startswith("circuit")] + ["circuit=file", "circuit.path=mine.yaml"]
    for typed, taken in (([], "zero"), (["ablation=mean"], "mean")):
        assert run("+protocol=c22", *given, *typed, f"hydra.run.dir={taken}") == 0
        result = load_result(taken)
        assert result.provenance["ablation"] == result.choices["ablation"] == result.config["ablation"]["name"] == taken


@pytest.mark.usefixtures("no_weights")
@pytest.mark.parametrize(
    ("circuit", "prompts", "protocol", "message"),
    [
        (["L0H1"], None, "faith", "No prompts were given, and the circuit names no task"),
        (None, None, "discover", "No prompts were given. Pass a task"),
        ({"scores": {"L0H1": 1, "L1H1": 2}}, "ioi", "faith", "circuit.top_k=N"),
        (["L0H1"], None, "logit_lens", "would ignore the circuit"),
        (None, "ioi", "consistency", "would ignore the prompts"),
    ],
)
def test_what_is_missing_or_would_be_ignored_is_refused(tiny_model, circuit, prompts, protocol, message):
    with pytest.raises(InputError, match=message):
        evaluate(tiny_model, circuit, prompts, protocol)


def test_prompts_that_dont_suit_the_default_circuit_are_told_that_it_was_the_default(tmp_path, capsys):
    rows = [{"prompt": f"The {word} is", "answer": " here", "wrong": " there"} for word in tiny.WORDS[:6]]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    given = ["prompts=file", f"prompts.path={tmp_path / 'rows.json'}"]
    assert run("check", "+protocol=faith", *given) == 2
    assert "No circuit was given, so the default one, ioi," in capsys.readouterr().err
    assert run("check", *given) == 0
    assert run("check", "circuit=inline", "circuit.nodes=[L9H9]") == 0
