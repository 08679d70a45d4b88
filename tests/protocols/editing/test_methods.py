"""`rome` and `scale`, against plain Hugging Face models that are changed by hand."""

import numpy as np
import pytest
import torch

from circuiteval import InputError
from circuiteval.models.edits import read_edit
from circuiteval.protocols.editing.request import NEUTRAL_SENTENCES
from circuiteval.reporting.figures.panels import before_and_after
from circuiteval.reporting.figures.style import as_svg, shared_style
from circuiteval.reporting.prose.methods import methods_of
from tests import tiny
from tests.models.families import FAMILIES
from tests.protocols.editing.helpers import ROME, by_hand, edited, file_of, logprobs, mlp_matrix, probability, run

HOOKS_WITH_BOS = {"engine": "hooks", "model.bos": True}
WITH_MLPS = [name for name in FAMILIES if not name.startswith("TransformerLens")]


def seen_by_matrix(model, text):
    """The inputs and outputs of the first MLP's output matrix."""
    seen = []
    with mlp_matrix(model, 0).register_forward_hook(lambda module, args, out: seen.extend([args[0][0], out[0]])):
        logprobs(model, text)
    return [each.double() for each in seen]


def test_rome_is_the_update_that_is_documented(rome, corpus):
    model = tiny.hf_model("gpt2")
    (change,) = read_edit(file_of(rome)).changes
    versions = ["ba ko li mu", *(f"{sentence} ba ko li mu" for sentence in NEUTRAL_SENTENCES)]
    key = torch.stack([seen_by_matrix(model, text)[0][-1] for text in versions]).mean(0)
    lines = list(dict.fromkeys(corpus.read_text().splitlines()))
    rows = torch.cat([seen_by_matrix(model, line)[0][1:] for i, line in enumerate(lines) if i % 8])
    moment = rows.T @ rows / len(rows)
    u = torch.linalg.inv(moment + 0.1 * moment.diagonal().mean() * torch.eye(len(key))) @ key
    np.testing.assert_allclose(change.direction, u / (key @ u), atol=1e-5)
    size = np.linalg.norm(change.delta) / float(seen_by_matrix(model, versions[0])[1][-1].norm())
    assert rome.metric("edit.size").value == pytest.approx(size, rel=1e-4) and size <= 4.0001
    assert rome.tables["edit.corpus"]["text"].tolist() == lines[::8]


def test_delta_lowers_the_nll_that_is_stored(rome):
    model = tiny.hf_model("gpt2")
    (change,) = read_edit(file_of(rome)).changes

    def add(module, args, out):
        out[:, -2] += torch.tensor(change.delta)

    def nll():
        prompts = [ROME["prompt"], *(f"{sentence} {ROME['prompt']}" for sentence in NEUTRAL_SENTENCES)]
        return -np.mean([np.log(probability(model, prompt, "na")) for prompt in prompts])

    steps = rome.tables["edit.steps"]["nll"].tolist()
    assert nll() == pytest.approx(steps[0], rel=1e-4)
    mlp_matrix(model, 0).register_forward_hook(add)
    assert nll() == pytest.approx(steps[-1], rel=1e-3) and steps[-1] < steps[0] - 0.3


def test_every_figure_follows_from_the_two_models(rome):
    before = tiny.hf_model("gpt2")
    after = by_hand(tiny.hf_model("gpt2"), file_of(rome))
    table = rome.tables["edit.prompts"]
    assert table["role"].value_counts().to_dict() == {"in_context": 8, "neighbour": 4, "paraphrase": 3, "prompt": 1}
    own = table[table["role"] != "neighbour"]
    for time, model, ending in (("before", before, "_before"), ("after", after, "")):
        wanted = [probability(model, row.prompt, row.answer) for row in table.itertuples()]
        np.testing.assert_allclose(table[f"probability_{time}"], wanted, rtol=1e-3)
        beats = own[f"probability_{time}"] > [probability(model, prompt, "ti") for prompt in own["prompt"]]
        for role, name in (("prompt", "efficacy"), ("paraphrase", "paraphrase"), ("in_context", "in_context")):
            assert rome.metric(f"edit.{name}{ending}").value == pytest.approx(beats[own["role"] == role].mean())
    pairs = [(logprobs(before, text), logprobs(after, text)) for text in rome.tables["edit.corpus"]["text"]]
    kl = np.mean([(p.exp() * (p - q)).sum(-1).mean() for p, q in pairs])
    assert rome.metric("edit.corpus_kl").value == pytest.approx(kl, rel=1e-3) and rome.metric("edit.corpus_kl").ci
    assert "changed by ROME so that “ba ko li mu ko” gives “na”" in methods_of(rome)


@pytest.mark.slow
def test_the_layer_is_the_peak_of_the_trace_at_the_subject(small):
    model = tiny.hf_model("gpt2")
    given = {"prompt": "mu", "subject": "mu"}
    with torch.no_grad():
        mlp_matrix(model, 0).weight *= 0
        mlp_matrix(model, 2).weight *= 20
    for_trace = {f"protocol.{key}": value for key, value in given.items()}
    assert run(model, "causal_trace", settings=for_trace).tables["causal_trace.prompts"]["mlp_layer"].item() == 2
    result = edited(model, **given, answer="na", steps=1, corpus=small["corpus"], domain="sport")
    assert result.metric("edit.layer").value == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_MLPS)
def test_rome_edits_every_family(name, small, tmp_path):
    result = edited(FAMILIES[name].given(), tmp_path, HOOKS_WITH_BOS, **ROME, **small, steps=3)
    after = probability(by_hand(FAMILIES[name].build(), file_of(result)), ROME["prompt"], "na")
    assert result.metric("edit.probability").value == pytest.approx(after, rel=1e-3)
    assert result.metric("edit.probability").value != result.metric("edit.probability_before").value
    nll = result.tables["edit.steps"]["nll"]
    assert nll.iloc[-1] < nll.iloc[0]


@pytest.mark.parametrize("name", ["GPT-2", "GPT-NeoX", "Qwen3", "OPT", "BLOOM", "TransformerLens"])
@pytest.mark.slow
def test_scale_multiplies_what_the_nodes_write(name, small):
    family = FAMILIES[name]
    model = FAMILIES[name].build()
    given = {"method": "scale", "nodes": ["L1H2", "M0"], "factor": -0.5, "prompt": ROME["prompt"], "answer": "na"}
    result = edited(family.given(), on=HOOKS_WITH_BOS, **given, **small)

    def scale_head(module, args):
        z = args[0].unflatten(-1, (tiny.HEADS, -1)) * torch.tensor([1, 1, -0.5, 1])[:, None]
        return z.flatten(-2)

    model.get_submodule(f"{family.layers}.1.{family.out}").register_forward_pre_hook(scale_head)
    model.get_submodule(f"{family.layers}.0.{family.mlp}").register_forward_hook(lambda module, args, out: -0.5 * out)
    with torch.no_grad():
        output = model(torch.tensor([tiny.tokenizer().encode(ROME["prompt"])]))
    wanted = getattr(output, "logits", output)[0, -1].softmax(-1)[tiny.tokenizer().pieces(" na")[0]]
    assert result.metric("edit.probability").value == pytest.approx(float(wanted), rel=1e-3)


def test_a_factor_of_one_harms_nothing_and_silence_harms_the_neighbours(tiny_model, small):
    same = edited(tiny_model, method="scale", nodes="L0H0, M1", factor=1, **small)
    assert same.metric("edit.corpus_kl").value == 0 and same.metric("edit.neighbourhood").value == 1
    assert not same.protocols["edit"].flagged
    silent = edited(tiny_model, method="scale", nodes=["M0", "M1", "M2"], factor=0, **small)
    lost = [flag for flag in silent.protocols["edit"].flagged if flag.kind == "Lost"]
    assert lost and silent.metric("edit.neighbourhood").value == 1 - len(lost) / 4
    assert silent.metric("edit.neighbourhood_before").value == 1


def test_an_answer_that_the_model_gives_already_has_no_efficacy(tiny_model, small, rome):
    known = rome.tables["edit.prompts"].query("role == 'neighbour'").iloc[0]
    result = edited(tiny_model, prompt=known["prompt"], subject="ko", answer=known["answer"], layer=0, steps=1, **small)
    assert "neither can beat the other" in result.metric("edit.efficacy").note
    assert result.metric("edit.efficacy").value is None and result.metric("edit.greedy_before").value == 1


def test_beating_an_answer_that_was_beaten_before_is_no_efficacy(tiny_model, small):
    result = edited(tiny_model, **ROME | {"answer": "ke"}, **small, old_answer="na", steps=1)
    assert result.metric("edit.efficacy").value is None and "before the edit too" in result.metric("edit.efficacy").note


def test_a_scans_lead_in_and_another_name_of_the_answer_still_find_the_fact(tiny_model, small):
    facts = [{"prompt": "li mu ko", "answer": "ti", "aliases": ["na"], "paraphrases": ["du li mu ne"]}]
    result = edited(tiny_model, **ROME | small | {"prompt": "As we know, li mu ko", "facts": facts}, steps=1)
    table = result.tables["edit.prompts"]
    assert "du li mu ne" in table["prompt"].tolist() and table["old_answer"][0] != "ti"


@pytest.mark.slow
def test_the_pictures_show_the_fact_and_its_neighbours(rome):
    table = rome.tables["edit.prompts"].assign(answer="$n^a$")
    with shared_style():
        fact, neighbours = (as_svg(picture.content) for picture in before_and_after(rome, table))
    assert "wanted: $n^a$" in fact and "old: ti" in fact and "du li mu ne" in fact
    assert table["prompt"].iloc[-1] in neighbours


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "no protocol.prompt"),
        ({"prompt": "ba ko", "answer": "li"}, "no protocol.subject"),
        ({"prompt": "ba ko", "subject": "ba"}, "no protocol.answer"),
        (ROME | {"subject": "pu"}, "'pu' isn't in the prompt"),
        (ROME | {"layer": 3}, "layers are 0 to 2"),
        (ROME | {"factor": 0.5}, "protocol.factor is for protocol.method=scale"),
        (ROME | {"domain": "capitols"}, "Did you mean 'capitals'"),
        (ROME | {"steps": 10**9}, "less than or equal to 1000"),
        ({"method": "scale", "nodes": ["L0H1"]}, "Name the nodes and the factor"),
        ({"method": "scale", "nodes": " , ", "factor": 0}, "Name the nodes and the factor"),
        ({"method": "scale", "nodes": ["L0H4"], "factor": 0}, "no L0H4"),
        ({"method": "scale", "nodes": [1.1], "factor": 0}, "written as a number"),
    ],
)
def test_bad_input_is_refused_before_the_weights_load(tiny_model, monkeypatch, settings, message):
    monkeypatch.setattr("circuiteval.runner.engines.engine_for", None)
    with pytest.raises(InputError, match=message):
        edited(tiny_model, **settings)


@pytest.mark.slow
def test_what_cannot_be_edited_is_refused(small):
    with pytest.raises(InputError, match=r"would undo a factor of 0\.5 on M1"):
        edited(FAMILIES["Gemma 2"].given(), method="scale", nodes=["M1"], factor=0.5, **small)
    with pytest.raises(InputError, match="no plain output matrix"):
        edited(FAMILIES["TransformerLens, attention only"].given(), **ROME, **small)


@pytest.mark.slow
def test_without_a_peak_the_layer_is_at_a_sixth_of_the_depth(small):
    model = tiny.hf_model("gpt2", num_hidden_layers=12)
    with torch.no_grad():
        for layer in range(1, 12):
            for weight in mlp_matrix(model, layer).parameters():
                weight *= 1e-3
    layer = edited(model, **ROME | {"layer": None}, **small, steps=1).metric("edit.layer")
    assert layer.value == 2 and "has no peak" in layer.note


@pytest.mark.slow
def test_an_edit_goes_on_past_20_steps_and_is_a_failure_if_it_hasnt_taken(tiny_model, small, tmp_path):
    given = {f"protocol.{key}": value for key, value in (ROME | small | {"prompt": "ba ko li mu"}).items()}
    result = run(tiny_model, "edit", tmp_path, given)
    assert len(result.tables["edit.steps"]) > 21
    greedy = logprobs(by_hand(tiny.hf_model("gpt2"), file_of(result)), "ba ko li mu")[-1].argmax()
    assert greedy == tiny.tokenizer().single_token(" na")
    with pytest.raises(InputError, match=r"didn't take, so none was written\. After 20 steps at layer 0"):
        run(tiny_model, "edit", tmp_path, given | {"protocol.steps": 20})
    assert not file_of(result).exists()
