"""`discover` with a trained ranking, on tiny models."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from circuiteval import InputError, load_result
from circuiteval.engine.masks.gradient import GatedRuns
from circuiteval.prompts import Prompt
from circuiteval.reporting.prose.methods import methods_of
from tests import tiny
from tests.circuits import running
from tests.cli.test_discover import in_python, said
from tests.command_line import run, write_prompts

pytestmark = pytest.mark.slow
judge = running.judge

PAIR = {"L0H1", "L1H2"}
BRIEF = {"protocol.training_steps": 12, "protocol.size": 60}
CUE, FIRST, SECOND, ANSWER = 2, 3, 4, 5  # dimensions of the stream


@torch.no_grad()
def needs_both():
    """Return a model whose answer needs both heads of PAIR, and its prompts. Every other head helps a little.

    The pair feeds a gate in M2, which is shut with one head and saturated with two. So neither has a gradient in the
    full run, nor an effect when it alone is kept.
    """
    model = tiny.hf_model("gpt2", tie_word_embeddings=False, activation_function="relu")
    body = model.transformer
    for name, weight in model.named_parameters():
        weight.fill_(25 if "ln_" in name and name.endswith("weight") else 0)
    # Two large constants fix every norm's divisor at 25, so that the norms do nothing.
    body.wte.weight[:, :2] = torch.tensor([100, -100])
    cued, plain = tiny.WORDS[:20], tiny.WORDS[20:]
    words = tiny.tokenizer()
    body.wte.weight[[words.pieces(space + word)[0] for word in cued for space in ("", " ")], CUE] = 1
    for layer, block in enumerate(body.h):
        for head in range(tiny.HEADS):
            into, gain = {"L0H1": (FIRST, 1.2), "L1H2": (SECOND, 1.2)}.get(f"L{layer}H{head}", (ANSWER, 0.01))
            block.attn.c_attn.weight[CUE, 64 + 8 * head] = 1
            block.attn.c_proj.weight[8 * head, into] = gain * (1 + head / 100)
    gate = body.h[2].mlp
    gate.c_fc.weight[[FIRST, SECOND], :2] = 1
    gate.c_fc.bias[:2] = torch.tensor([-1.1, -1.6])
    gate.c_proj.weight[:2, ANSWER] = torch.tensor([2, -2])
    for writes in (body.wte, gate.c_proj, *(block.attn.c_proj for block in body.h)):
        writes.weight[:, -1] = -writes.weight.sum(1)  # so that centring changes nothing either
    model.lm_head.weight[words.pieces(" ba")[0], ANSWER] = 6

    rng = random.Random(0)
    texts = [[" ".join(rng.choices(each, k=5)) for each in (cued, plain)] for _ in range(12)]
    return model, [Prompt(text, (" ba",), (" ko",), other, row=row) for row, (text, other) in enumerate(texts, 1)]


def test_two_heads_that_matter_only_together_are_missed_by_eap_and_learned(monkeypatch):
    model, prompts = needs_both()
    missed = in_python(model, prompts, level="nodes", method="eap", size=2)
    assert not PAIR & set(missed.provenance["circuit_nodes"]) and missed.metric("DISCOVER.faithfulness").value < 0.05

    # From eap's ranking, so that only the training can have found them.
    monkeypatch.setattr("circuiteval.protocols.discovery.discover.settings.first_order_method", lambda *_: "eap")
    found = in_python(model, prompts, level="nodes", method="learned", size=2, training_steps=80, retrainings=0)
    assert set(found.provenance["circuit_nodes"]) == PAIR and found.metric("DISCOVER.faithfulness").value > 0.85
    assert found.tables["discover.first_order_curve"].set_index("size")["f"][2] < 0.05


def test_with_no_size_given_it_takes_just_the_pair_each_time():
    found = in_python(*needs_both(), level="nodes", method="learned", training_steps=20)
    assert set(found.provenance["circuit_nodes"]) == PAIR
    assert found.metric("DISCOVER.stability").value == found.metric("DISCOVER.agreement").value == 1


@pytest.mark.parametrize(
    ("factors", "warns"),
    [([2] * 6, True), ([0.5] * 6, True), ([1.1] * 6, False), ([0.1, 0.1, 0.1, 0.1, 0.1, 8], False)],
    ids=["higher", "lower", "slightly higher", "higher by one prompt"],
)
def test_it_warns_where_the_model_itself_does_clearly_better_on_one_side(factors, warns):
    model, prompts = needs_both()
    prompts = [replace(each, template=f"t{i // 6}") for i, each in enumerate(prompts)]
    own = {"level": "nodes", "method": "exact", "size": 2, "split_by": "template"}
    alike = in_python(model, prompts, **own)
    assert "unlike" not in said(alike)

    # Each held-out prompt gets a wrong answer of its own, whose logit multiplies its LD by the factor.
    (held_out,) = set(alike.tables["discover.held_out"]["template"])
    wrongs = [f" {word}" for word in tiny.WORDS if word not in ("ba", "ko")][:6]
    for wrong, factor in zip(wrongs, factors, strict=True):
        model.lm_head.weight.data[tiny.tokenizer().pieces(wrong)[0], ANSWER] = 6 * (1 - factor)
    prompts = [
        replace(each, wrong=(wrongs[i % 6],)) if each.template == held_out else each for i, each in enumerate(prompts)
    ]
    caveats = said(in_python(model, prompts, **own))
    ld = alike.metric("DISCOVER.ld_full").value
    assert ("unlike" in caveats) == warns
    assert (f"{ld:.2f} on the ranking prompts, and {ld * np.mean(factors):.2f} on the held-out" in caveats) == warns


def test_by_default_it_trains_and_takes_a_size_with_both_ld_and_kl_near_enough(judge):
    found = judge("discover", None, {"protocol.training_steps": 20, "protocol.retrainings": 0, "protocol.within": 0.5})
    assert found.protocols["discover"].settings["method"] == "learned"
    curve = found.tables["discover.curve"]
    seen, held_out = (row for _, row in curve.query("chosen").iterrows())
    of_empty = curve.query("prompts == 'ranking' and after_pruning == 0")["kl"].iloc[0]
    assert 0.5 <= seen["f_low"] < seen["f_high"] <= 1.5 and seen["kl"] < 0.5 * of_empty
    assert found.metric("DISCOVER.kl").value == pytest.approx(held_out["kl"])
    assert "protocol.retrainings is 0" in str(found) and "Stability" not in methods_of(found)


@pytest.mark.parametrize("level", ["edges", "nodes", "neurons"])
def test_a_circuit_at_positions_for_whole_answers_is_judged_as_it_was_found(judge, level):
    model = tiny.hf_model("gpt2")
    prompts = write_prompts(Path("long.jsonl"), tiny.solved_continued_prompts(model))
    keys = BRIEF | {"protocol.level": level, "protocol.method": "learned", "protocol.positions": ["X", "END", "OTHER"]}
    keys |= {"protocol.size": 200 if level == "edges" else 20, "prompts.multi_token": True}
    found = judge("discover", None, keys, prompts, output="found")
    judged = judge("faith", "found/circuit.yaml", prompts="found/held_out.jsonl")
    held_out = found.metric("DISCOVER.faithfulness").value
    assert judged.metric("FAITH.normalized").value == pytest.approx(held_out, abs=1e-4)
    assert found.provenance["prompts_multi_token"] and "position" in found.tables["discover.circuit"]


def test_the_graph_file_gives_the_trained_ranking_back(judge):
    found = judge("discover", None, BRIEF, output="found")
    assert min(edge["score"] for edge in json.loads(Path("found/importances.json").read_text())["edges"].values()) == 0
    judged = judge("c22", "found/importances.json", {"circuit.top_edges": 60}, "found/held_out.jsonl")
    assert judged.provenance["circuit_edges"] == found.provenance["circuit_edges"]
    assert "no sign" in judged.provenance["score_convention"]


def test_the_seed_decides_the_ranking_and_the_retrainings_dont(judge):
    def scores(keys):
        return judge("discover", None, BRIEF | {"protocol.held_out": 0} | keys).tables["discover.scores"]

    first = scores({})
    assert first.equals(scores({"protocol.retrainings": 0})) and not first.equals(scores({"seed": 1}))


def test_each_retraining_has_a_resample_of_its_own_and_shows_its_progress(judge, monkeypatch):
    shown = []
    drawn = []
    gradient = GatedRuns.gradient
    monkeypatch.setattr(GatedRuns, "gradient", lambda runs, on, gates: drawn.append(on) or gradient(runs, on, gates))
    monkeypatch.setattr("circuiteval.reporting.terminal.progress_bar.Bar.stage", lambda bar, label: shown.append(label))
    found = judge("discover", None, BRIEF | {"protocol.retrainings": 3})
    prompts = [set(np.concatenate(drawn[start : start + 12])) for start in range(0, 48, 12)]
    assert len(drawn) == 48 and len(prompts[0]) == 12
    assert all(each < prompts[0] for each in prompts[1:]) and prompts[1] != prompts[2] != prompts[3]
    assert {"training", "retraining 3 of 3, for the stability"} <= set(shown)
    assert 0 < found.metric("DISCOVER.stability").value < 1 and "3 further trainings" in methods_of(found)


@pytest.mark.parametrize("killed_at", [5, 17])
def test_a_training_that_was_killed_goes_on_to_the_same_result(setup, monkeypatch, capsys, killed_at):
    monkeypatch.setattr("circuiteval.protocols.framework.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda result, folder: None)
    asked = ["+protocol=discover", *(text for text in setup if not text.startswith("circuit"))]
    asked += [f"{key}={value}" for key, value in BRIEF.items()]
    assert run(*asked, "hydra.run.dir=whole") == 0
    gradient = GatedRuns.gradient
    steps = []

    def counted(*arguments):
        steps.append(None)
        if len(steps) == killed_at:
            raise KeyboardInterrupt
        return gradient(*arguments)

    monkeypatch.setattr(GatedRuns, "gradient", counted)
    assert run(*asked, "hydra.run.dir=out") == 130
    (checkpoint,) = Path("out").glob("checkpoint-*.npz")
    assert run(*asked, "hydra.run.dir=out", "resume=true") == 0
    assert len(steps) == 36 + 1 and "Going on from" in capsys.readouterr().err and not checkpoint.exists()
    whole, resumed = load_result("whole"), load_result("out")
    assert resumed.metrics == whole.metrics
    assert all(table.equals(whole.tables[name]) for name, table in resumed.tables.items())

    steps.clear()
    killed_at = 0
    assert run(*asked, "hydra.run.dir=out", "resume=true", "seed=1") == 0 and len(steps) == 36


def test_a_training_that_diverges_leaves_no_circuit(judge, monkeypatch):
    monkeypatch.setattr(GatedRuns, "gradient", lambda runs, on, gates: (np.inf, gates))
    with pytest.raises(InputError, match="The training diverged"):
        judge("discover", None, BRIEF, output="out")
    assert not Path("out/circuit.yaml").exists() and not Path("out/importances.json").exists()
