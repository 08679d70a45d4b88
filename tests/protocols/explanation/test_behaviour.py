from dataclasses import replace

import numpy as np
import pytest
import torch

from circuiteval import InputError, compare, evaluate, load_result
from circuiteval.models.token_labels import token_label
from tests import tiny
from tests.command_line import rows_of, run, write_prompts
from tests.protocols import planted
from tests.reporting.helpers import page_text


def behaviour(model, prompts, **options):
    return evaluate(model, prompts=rows_of(prompts), protocols="behaviour", **options)


@torch.no_grad()
def logits_after(model, tokens):
    return model(torch.tensor([tokens])).logits[0, -1]


@torch.no_grad()
def saying_words(family):
    """Return a tiny model whose top token is always one of the words."""
    model = tiny.hf_model(family, tie_word_embeddings=False)
    is_word = torch.zeros(len(model.lm_head.weight), 1)
    is_word[[tiny.tokenizer().pieces(f" {word}")[0] for word in tiny.WORDS]] = 1
    model.lm_head.weight *= is_word
    return model


def mixed_prompts(model):
    """Return prompts with their answers' ids: the top word or another, and against the least liked one or for it."""
    words = tiny.tokenizer()
    made = []
    for i, prompt in enumerate(tiny.solved_prompts(model, lengths=(4, 6))):
        other = next(f" {word}" for word in tiny.WORDS if f" {word}" not in prompt.answer + prompt.wrong)
        prompt = replace(prompt, answer=(other,)) if i % 3 == 0 else prompt
        prompt = replace(prompt, answer=prompt.wrong, wrong=prompt.answer) if i % 4 == 0 else prompt
        made.append((prompt, words.pieces(*prompt.answer), words.pieces(*prompt.wrong)))
    return made


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "lfm2"])  # the second has layers without heads, and so no circuits
def test_the_figures_are_those_of_the_plain_model(family):
    model = saying_words(family)
    words = tiny.tokenizer()
    cases = mixed_prompts(model)
    rows = rows_of(prompt for prompt, *_ in cases)
    result = evaluate(planted.saved(model), prompts=rows, protocols="behaviour", settings={"model.bos": True})
    for suffix, text in (("_counterfactual", "counterfactual"), ("", "text")):
        logits = [logits_after(model, words.encode(getattr(prompt, text))) for prompt, *_ in cases]
        ld = np.array([float(each[a] - each[w]) for each, (_, (a,), (w,)) in zip(logits, cases, strict=True)])
        top1 = np.array([int(each.argmax()) == a for each, (_, (a,), _) in zip(logits, cases, strict=True)])
        for name, values in (("ld", ld), ("top1", top1), ("accuracy", ld > 0)):
            assert result.metric(f"BEHAVIOUR.{name}{suffix}").value == pytest.approx(values.mean(), abs=1e-4)
    assert 0 < top1.mean() < (ld > 0).mean() < 1
    said = [token_label(words, int(each.argmax())) for each in logits]
    assert result.tables["behaviour.prompts"]["said"].tolist() == said
    short = [prompt.template == "t4" for prompt, *_ in cases]
    by_template = result.tables["behaviour.templates"].set_index("template")
    assert by_template.loc["t4", "ld"] == pytest.approx(ld[short].mean(), abs=1e-4)
    assert f" - Row {ld.argmin() + 1}, LD {ld.min():.2f}: after “{cases[ld.argmin()][0].text}”" in str(result)


def test_a_longer_answer_is_followed_as_far_as_the_model_says_it():
    model = saying_words("gpt2")
    words = tiny.tokenizer()
    rows = []
    expected = []
    for i, prompt in enumerate(tiny.prompts(n=6)):
        tokens = words.encode(prompt.text)
        first = int(logits_after(model, tokens).argmax())
        second = int(logits_after(model, (*tokens, first)).argmax())
        answer = f"{words.text_of(first)} B C" if i % 2 else " B C"
        rows.append({"prompt": prompt.text, "answer": answer, "wrong": " A"})
        expected.append(token_label(words, first, second) if i % 2 else token_label(words, first))
    result = evaluate(planted.saved(model), prompts=rows, protocols="behaviour")
    assert result.tables["behaviour.prompts"]["said"].tolist() == expected


def test_a_task_that_the_model_cant_do_and_counterfactuals_that_change_nothing_are_named(tiny_model):
    solved = tiny.solved_prompts()
    turned = [replace(each, answer=each.wrong, wrong=each.answer) for each in solved]
    assert "can't do the task" in behaviour(tiny_model, turned).caveats[0].text
    assert not behaviour(tiny_model, solved).caveats
    # The counterfactuals are the prompts of which the answers are the model's favourites.
    model = tiny.hf_model("gpt2")
    words = tiny.tokenizer()

    def ld(text, prompt):
        logits = logits_after(model, words.encode(text))
        return logits[words.pieces(*prompt.answer)[0]] - logits[words.pieces(*prompt.wrong)[0]]

    swapped = [replace(p, text=p.counterfactual, counterfactual=p.text) for p in solved]
    kept = [each for each in swapped if 0 < ld(each.text, each) < ld(each.counterfactual, each)]
    assert "isn't clearly lower on the counterfactuals" in behaviour(tiny_model, kept).caveats[0].text


@pytest.mark.parametrize(("given", "key"), [({"circuit": ["L0H1"]}, "circuit"), ({"ablation": "zero"}, "ablation")])
def test_a_circuit_or_an_ablation_that_it_would_ignore_is_refused(tiny_model, given, key):
    with pytest.raises(InputError, match=f"would ignore the {key}"):
        behaviour(tiny_model, tiny.prompts(), **given)


def test_it_runs_beside_a_protocol_that_judges_a_circuit(tiny_model):
    rows = rows_of(tiny.solved_prompts())
    result = evaluate(tiny_model, ["L0H1"], rows, ["behaviour", "faith"], settings={"baseline.sets": 0})
    assert result.metric("BEHAVIOUR.ld").value == pytest.approx(result.metric("FAITH.ld_full").value, abs=1e-4)


@pytest.mark.slow
def test_a_sweep_over_models_shows_which_can_do_the_task_and_no_view_speaks_of_an_ablation(
    tiny_model, tmp_path, capsys
):
    other = tiny.save_model(tmp_path / "other", seed=5)
    prompts = ["prompts=file", f"prompts.path={write_prompts(tmp_path / 'prompts.jsonl')}", "wandb.mode=disabled"]
    assert run("check", "+protocol=behaviour", "model=hf", f"model.name={other}", *prompts) == 0
    models = ["model=hf", f"model.name={tiny_model},{other}"]
    assert run("-m", "+protocol=behaviour", *models, *prompts, f"hydra.sweep.dir={tmp_path / 'out'}") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert all(f"BEHAVIOUR.{name}" in printed for name in ("top1", "accuracy", "ld"))
    assert printed.count("can't do the task") == 1
    able, unable = load_result(tmp_path / "out")
    assert compare(able, unable).difference("BEHAVIOUR.accuracy").difference < 0
    assert (able.setup.circuit, able.claims) == (None, [])
    page = page_text(tmp_path / "out" / "0")
    assert "The worst prompts" in page and "LD by template" in page
    assert "ablation" not in (page + printed + able.to_latex()).lower()
