from functools import cache

import numpy as np
import pytest
import torch

from circuiteval import InputError, catalogue, evaluate, explore, load_circuit
from circuiteval.models.token_labels import token_label
from circuiteval.prompts import Prompt
from circuiteval.prompts.templates.recognising import positions_in
from tests import tiny
from tests.command_line import rows_of

AT_X = {"roles": {"early": {"nodes": ["L0H1"], "at": ["X+1"]}, "late": {"nodes": ["L2H0"], "at": ["END"]}}}
EDGES = ["input->M0", "M0->L1H2", "L1H2->logits", "M0->logits"]


@cache
def explorer(model):
    return explore(model, AT_X)


@pytest.mark.slow
@pytest.mark.parametrize("circuit", [AT_X, EDGES, ["M0N3", "M1N5", "L2H1"]], ids=["heads", "edges", "neurons"])
@pytest.mark.parametrize("engine", ["fast", "hooks"])
def test_a_run_agrees_with_evaluate_on_the_same_row(tiny_model, circuit, engine):
    prompts = tiny.continued_prompts(n=5, lengths=(6, 8))
    rows = [row | {"answer": p.answer, "wrong": p.wrong} for row, p in zip(rows_of(prompts), prompts, strict=True)]
    rows[0]["counterfactual"] += " ko"
    judged = evaluate(tiny_model, circuit, rows, "faith", "counterfactual", settings={"baseline.sets": 0})
    explorer = explore(tiny_model, load_circuit(circuit), settings={"engine": engine})
    for row, expected in zip(rows, judged.tables["faith.prompts"].to_dict("records"), strict=True):
        positions = {"X": row["prompt"][row["positions"]["X"] :]}
        run = explorer.run(
            row["prompt"], row["counterfactual"], answer=row["answer"], wrong=row["wrong"], positions=positions
        )
        assert run.ld == pytest.approx({name: expected[f"ld_{name}"] for name in run.ld}, abs=1e-4)


@pytest.mark.slow
def test_the_top_tokens_and_the_attention_are_the_models_own_whatever_the_caller_has_set():
    model = tiny.hf_model("llama")
    words = tiny.tokenizer()
    everything = [f"L{layer}H{head}" for layer in range(tiny.LAYERS) for head in range(tiny.HEADS)]
    explorer = explore(model, everything, tokenizer=tiny.hf_tokenizer(), settings={"model.bos": True})
    with torch.autocast("cpu"), torch.inference_mode():
        run = explorer.run("ba ko li mu", counterfactual="ba ko te pi")
    with torch.no_grad():
        plain = model(torch.tensor([words.encode("ba ko li mu")]), output_attentions=True)
    best = plain.logits[0, -1].softmax(-1).topk(10)
    assert list(run.top_tokens) == ["run", "token", "probability"] and run.ld is None
    by_run = dict(list(run.top_tokens.groupby("run")))
    for name in ("full", "circuit"):
        assert by_run[name]["token"].tolist() == [token_label(words, token) for token in best.indices.tolist()]
        assert by_run[name]["probability"].tolist() == pytest.approx(best.values.tolist(), abs=1e-5)
    assert by_run["knockout"]["probability"].tolist() != pytest.approx(best.values.tolist(), abs=1e-3)
    np.testing.assert_allclose(run.attention["L1H2"], plain.attentions[1][0, 2], atol=1e-5)
    assert list(run.attention["L1H2"]) == run.tokens == ["<|endoftext|>", "ba", " ko", " li", " mu"]


def test_a_typed_prompt_is_mended_as_a_row_is_and_says_so(tiny_model):
    run = explorer(tiny_model).run
    clean = run("ba ko li mu", "ba ko te pi", answer=" na", wrong=" ne", positions={"X": "ko"})
    typed = run("ba ko li mu ", "ba ko te pi ", answer="na", wrong="ne", positions={"X": " ko"})
    assert (typed.ld, typed.positions) == (clean.ld, {"X": 2})
    assert "trailing space" in repr(typed) and "trailing space" not in repr(clean)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"positions": None}, r"acts at X, which can't be found in this prompt.*positions=\{'X': '...'\}"),
        ({"positions": {"X": "ba"}}, "more than once"),
        ({"positions": {"X": "nu"}}, "isn't in the prompt"),
        ({"positions": {"X": 3}}, "the words with which it begins"),
        ({"positions": {"X": "mu"}}, r"X\+1 lies outside"),
        ({"counterfactual": None}, "needs a counterfactual"),
        ({"counterfactual": "ba ko ba mu"}, "equals the prompt"),
        ({"answer": " na"}, "Give both"),
        ({"answer": 5, "wrong": 6}, "answer must be a str"),
        ({"prompt": ["ba"]}, "prompt must be a str"),
        ({"prompt": "ko" + " ba" * 600}, "longer than the model's context"),
    ],
)
def test_bad_input_names_its_cause(tiny_model, given, message):
    usual = {"prompt": "ba ko ba mu", "counterfactual": "ba ko te pi", "positions": {"X": "ko"}}
    with pytest.raises(InputError, match=message):
        explorer(tiny_model).run(**usual | given)


@pytest.mark.parametrize(
    ("circuit", "settings", "message"),
    [(["L0H1"], {"seed": 1}, "doesn't take seed"), (None, {}, "needs a circuit"), ("ioi", {}, "circuit=None")],
)
def test_what_explore_would_ignore_or_cant_run_is_refused(tiny_model, circuit, settings, message):
    with pytest.raises(InputError, match=message):
        explore(tiny_model, circuit, settings=settings)


@pytest.mark.parametrize(
    ("text", "answers", "found"),
    [
        ("When Zoe and Bartholomew met near the zoo, Zoe showed a toad to", None, {"IO": 13, "S1": 5, "S2": 43}),
        (
            "When Zoe and Bartholomew met near the zoo, Bartholomew showed a toad to",
            None,
            {"IO": 5, "S1": 13, "S2": 43},
        ),
        ("Mary saw John, so John waved to", (" Mary", " John"), {"IO": 0, "S1": 9, "S2": 18}),
        ("Mary saw Johnny and John, so John told John to", (" Mary", " John"), {"IO": 0}),
        ("Mary saw John, so John waved to", None, {}),
    ],
)
def test_positions_are_found_from_a_template_or_from_the_answers(text, answers, found):
    prompt = Prompt(text, *(zip(answers) if answers else [(0,), (1,)]))
    assert positions_in(prompt, catalogue.task("ioi"), ["IO", "S1", "S2"]) == found


@pytest.mark.real
@pytest.mark.parametrize("name", catalogue.task_names())
def test_a_tasks_own_prompts_are_read_with_their_own_positions(name):
    from circuiteval.models import read_model_info

    task = catalogue.task(name)
    for item in task.draw(read_model_info("openai-community/gpt2").tokenizer, 40, seed=0).items:
        own = item.prompt.positions
        assert positions_in(Prompt(item.prompt.text, (0,), (1,)), task, own).items() <= own.items()
        if name in catalogue.circuit_names():
            needed = {at.partition("+")[0] for member in catalogue.circuit(name).members for at in member.at} - {"END"}
            assert positions_in(Prompt(item.prompt.text, (0,), (1,)), task, needed).keys() == needed
