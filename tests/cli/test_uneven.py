"""Whole runs on uneven prompts, against plain Hugging Face hooks."""

import json
import random
from pathlib import Path

import pytest
import torch

from circuiteval import evaluate, load_result
from circuiteval.reporting.prose.methods import methods_of
from tests import tiny
from tests.command_line import run, setup

GOLDEN = Path(__file__).parents[1] / "golden" / "uneven"
# A prompt's words between "ba" and "tu", its counterfactual's, and what each position then reads, BOS first.
SHAPES = [(1, 3, [0, 1, 4, 5]), (3, 1, [0, 1, 2, 2, 2, 3]), (2, 2, [0, 1, 2, 3, 4]), (2, 0, [0, 1, 1, 1, 2])]
FIRST_TOKEN = {"prompts.scoring": "first_token"}
CIRCUIT = {0: [1], 1: [2], 2: [0, 3]}


def uneven_rows():
    """Each with its map. The model prefers its answer, and some answers share their first word."""
    rng, made, model, tokenizer = random.Random(0), [], tiny.hf_model("gpt2"), tiny.tokenizer()
    for i in range(24):
        own, other, read = SHAPES[i // 6]
        words = rng.sample(tiny.WORDS[1:-2], own + other + 2)
        shared = " to" if i % 6 < 5 and i // 6 % 2 else ""
        prompt = " ".join(["ba", *words[:own], "tu"])
        logits = model(torch.tensor([tokenizer.encode(prompt + shared)])).logits[0, -1]
        words[-2:] = sorted(words[-2:], key=lambda word: -logits[tokenizer.single_token(f" {word}")])
        row = {
            "prompt": prompt,
            "counterfactual": " ".join(["ba", *words[own:-2], "tu"]),
            "answer": f"{shared} {words[-2]} ba",
            "wrong": f"{shared} {words[-1]}",
        }
        made.append((row, shared, words[-2:], [*read, read[-1] + 1] if shared else read))
    return made


def solved_whole():
    """The same rows with their answers swapped, since as a whole the shorter one is the likelier."""
    return [row | {"answer": row["wrong"], "wrong": row["answer"]} for row, *_ in uneven_rows()]


@torch.no_grad()
def forward(model, tokens, edit):
    hooks = [
        block.attn.c_proj.register_forward_pre_hook(lambda _, given, layer=layer: edit(layer, given[0]))
        for layer, block in enumerate(model.transformer.h)
    ]
    logits = model(torch.tensor([tokens])).logits[0, -1]
    for hook in hooks:
        hook.remove()
    return logits


def expected_ld(rows, method):
    """The mean LD of the circuit alone. Under `mean`, prompts of one length are a group."""
    model, words, read = tiny.hf_model("gpt2"), tiny.tokenizer(), []
    for row, shared, _, positions in rows:
        z = {}
        forward(model, words.encode(row["counterfactual"] + shared), z.__setitem__)
        read.append(torch.stack([z[layer][0, positions] for layer in CIRCUIT]))
    total = 0
    for (row, shared, answers, _), own in zip(rows, read, strict=True):
        values = own if method == "counterfactual" else torch.stack([r for r in read if r.shape == own.shape]).mean(0)

        def ablate(layer, z, values=values):
            kept = torch.tensor([head in CIRCUIT[layer] for head in range(tiny.HEADS)]).repeat_interleave(8)
            return torch.where(kept, z, values[layer])

        logits = forward(model, words.encode(row["prompt"] + shared), ablate)
        total += float(logits[words.single_token(f" {answers[0]}")] - logits[words.single_token(f" {answers[1]}")])
    return total / len(rows)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fast", "hooks"])
@pytest.mark.parametrize("method", ["counterfactual", "mean"])
def test_nodes_read_the_counterfactual_through_the_map(tiny_model, method, engine):
    rows = uneven_rows()
    if method == "mean":
        rows = [each for each in rows if sum(len(other[3]) == len(each[3]) for other in rows) >= 5]
    heads = [(layer, head) for layer in CIRCUIT for head in CIRCUIT[layer]]
    settings = {"engine": engine, "baseline.sets": 0, **FIRST_TOKEN}
    result = evaluate(tiny_model, heads, [each[0] for each in rows], "faith", method, settings=settings)
    assert result.metric("FAITH.ld_circuit").value == pytest.approx(expected_ld(rows, method), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["counterfactual", "mean", "resample"])
def test_both_engines_agree_on_edges_and_their_scores(tiny_model, method):
    rows, edges = solved_whole(), ["input->L0H1.v", "L0H1->L2H0.k", "L2H0->logits", "M0->logits"]
    edges += ["input->M0"]
    found = []
    for engine in ("fast", "hooks"):
        settings = {"engine": engine, "baseline.sets": 0}
        faith = evaluate(tiny_model, edges, rows, "faith", method, settings=settings)
        settings |= {"protocol.size": 10, "protocol.held_out": 0, "protocol.method": "eap_ig"}
        scores = evaluate(tiny_model, None, rows, "discover", method, settings=settings).tables["discover.scores"]
        found.append([faith.metric(f"FAITH.ld_{run}").value for run in ("circuit", "knockout", "empty")])
        found[-1] += scores.sort_values("edge")["score"].tolist()
    assert found[0] == pytest.approx(found[1], abs=1e-4)


@pytest.mark.slow
def test_with_every_edge_ablated_a_model_without_position_embeddings_gives_the_counterfactuals_own_logits():
    model, words, rows = tiny.hf_model("llama"), tiny.tokenizer(), uneven_rows()
    settings = {"baseline.sets": 0, **FIRST_TOKEN}
    given = ["input->logits"], [each[0] for each in rows], "faith", "counterfactual"
    result = evaluate(model, *given, tokenizer=words.hf, settings=settings)
    lds = []
    for row, shared, answers, _ in rows:
        logits = model(torch.tensor([words.encode(row["counterfactual"] + shared)])).logits[0, -1].detach()
        lds.append(float(logits[words.single_token(f" {answers[0]}")] - logits[words.single_token(f" {answers[1]}")]))
    assert result.metric("FAITH.ld_empty").value == pytest.approx(sum(lds) / len(lds), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("scoring", ["null", "first_token"])
def test_a_run_from_the_command_line_says_what_it_did(tiny_model, tmp_path, capsys, scoring):
    common = [*setup(tiny_model, tmp_path), "prompts.columns={prompt:x.base,answer:gold}", "prompts.split=test"]
    common.append(f"prompts.scoring={scoring}")
    whole = scoring == "null"
    rows = [{"x": {"base": row.pop("prompt")}, "gold": row.pop("answer"), **row} for row, *_ in uneven_rows()]
    (tmp_path / "prompts.jsonl").write_text(json.dumps({"train": rows[:5], "test": rows}))
    assert run("check", *common) == 0
    assert ("'+' ba'; wrong" if whole else "Row 7") in capsys.readouterr().out  # its answers share a token
    only = "protocol.only=[faith,d05,d07]", "protocol.d07.lead_ins=[ba]", "protocol.d07.appended=[ko]"
    assert run("+protocol=all", *only, *common, f"hydra.run.dir={tmp_path / 'out'}") == 0
    result = load_result(tmp_path / "out")
    methods = methods_of(result)
    assert "In 24 of them an answer had several tokens" in methods and "In 18 of them the counterfactual" in methods
    assert sum(caveat.text.startswith("24 of the 24") for caveat in result.caveats) == (not whole)
    assert ("with the earlier ones forced" in methods) == whole
    scored = result.tables["faith.prompts"].loc[6, ["prompt", "answer"]].tolist()
    prompt, answer = rows[6]["x"]["base"], rows[6]["gold"]
    assert scored == ([prompt, answer] if whole else [prompt + " to", answer[3:6]])


@pytest.mark.slow
@pytest.mark.parametrize("scoring", ["whole", "first_token"])
def test_a_found_circuit_is_judged_under_the_scoring_that_found_it(tiny_model, tmp_path, scoring):
    rows = solved_whole() if scoring == "whole" else [each[0] for each in uneven_rows()]
    settings = {"protocol.level": "nodes", "protocol.size": 4, "baseline.sets": 0, "prompts.scoring": scoring}
    settings["protocol.training_steps"] = 4
    found = evaluate(tiny_model, None, rows, "discover", "zero", settings=settings, output=tmp_path)
    files = tmp_path / "circuit.yaml", tmp_path / "held_out.jsonl"
    judged = evaluate(tiny_model, *files, "faith", settings={"baseline.sets": 0})
    assert judged.setup.prompts.scoring == scoring
    assert judged.metric("FAITH.normalized").value == pytest.approx(found.metric("DISCOVER.faithfulness").value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["prompts.columns=prompt:text", "prompts.columns=answer:gold"], "whole override in quotes"),
        (["prompts.columns={answr:gold}"], "Did you mean 'answer'"),
        (["prompts.columns.answer=gold"], "takes answer from 'gold', which no row has"),
        (["prompts.split=test"], "no splits"),
        (["prompts=ioi", "prompts.path=null", "prompts.split=test"], "drawn from templates"),
    ],
)
def test_bad_settings_are_refused(tiny_model, tmp_path, capsys, overrides, message):
    assert run("check", *setup(tiny_model, tmp_path), *overrides) == 2
    assert message in " ".join(capsys.readouterr().err.split())


@pytest.mark.slow
@pytest.mark.real
@pytest.mark.parametrize("case", json.loads((GOLDEN / "expected.json").read_text()), ids=lambda case: case["ablation"])
def test_golden_figures(case):
    given = GOLDEN / case["circuit"], GOLDEN / case["prompts"], ["faith", "c20"], case["ablation"]
    result = evaluate(case["model"], *given, settings={"baseline.sets": 0, "engine": "fast", **FIRST_TOKEN})
    assert {name: result.metric(name).value for name in case["expect"]} == pytest.approx(case["expect"], abs=2e-3)
