"""`model.edit`: every engine and cache sees it, nothing else does, and its file is checked."""

import json
import pickle
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from safetensors import safe_open
from transformer_lens.model_bridge import TransformerBridge

from circuiteval import InputError, compare, load_result
from circuiteval.core import file_digest
from circuiteval.engine import scoring
from circuiteval.models.edits import FORMAT_KEY, read_edit
from circuiteval.protocols.editing.protocol import edit_file
from circuiteval.reporting.prose.methods import methods_of
from circuiteval.results.identity import group_by_setup
from tests import command_line, tiny
from tests.protocols.editing.helpers import ROME, by_hand, edited, file_of, probability, run
from tests.protocols.evals.helpers import facts_it_knows

pytestmark = pytest.mark.slow

LENS = {"protocol.prompt": ROME["prompt"], "protocol.answer": "na"}
NODES = ["L0H1", "L1H2", "M0"]
EDGES = ["input->M0", "M0->L2H0.v", "L2H0->logits"]
SCALE = {"method": "scale", "nodes": ["L0H1", "L2H0", "M1"], "factor": 0.25}


def lens_probability(model, **settings):
    return run(model, "logit_lens", settings=LENS | settings).tables["logit_lens.prompts"]["probability"].item()


@pytest.fixture(scope="module")
def stacked(tiny_model, rome, small, tmp_path_factory):
    return edited(tiny_model, tmp_path_factory.mktemp("stacked"), {"model.edit": file_of(rome)}, **SCALE, **small)


@torch.no_grad()
def stacked_by_hand(rome):
    model = by_hand(tiny.hf_model("gpt2"), file_of(rome))
    layers = model.transformer.h
    for part in (
        layers[0].attn.c_proj.weight[8:16],
        layers[2].attn.c_proj.weight[:8],
        *layers[1].mlp.c_proj.parameters(),
    ):
        part *= 0.25
    return model


@pytest.mark.parametrize(("engine", "circuit"), [("fast", NODES), ("hooks", NODES), ("fast", EDGES)])
def test_every_protocol_sees_the_edit(tiny_model, rome, stacked, engine, circuit):
    """The unedited model runs first, so that its engine and its caches are there to be reused by mistake."""
    hand = stacked_by_hand(rome)
    protocols = ["faith", "logit_lens", "causal_trace"]
    settings = {"engine": engine, "baseline.sets": 0, "protocol.causal_trace.draws": 2}
    settings |= {f"protocol.{name}.prompt": ROME["prompt"] for name in ("logit_lens", "causal_trace")}
    given = {"circuit": circuit, "prompts": command_line.rows_of(tiny.solved_prompts(hand, n=10))}

    def values(model, **more):
        result = run(model, protocols, settings=settings | more, **given)
        assert result.provenance["engine"] == engine
        return np.array([metric.value for metric in result.metrics], dtype=float)

    plain = values(tiny_model)
    ours = values(tiny_model, **{"model.edit": file_of(stacked)})
    np.testing.assert_allclose(ours, values(hand), rtol=2e-3, atol=1e-4)
    assert not np.allclose(plain, ours, rtol=0.05, equal_nan=True)


def test_an_edit_leaves_the_loaded_model_and_the_checkpoint_as_they_were(tmp_path, small):
    folder = tiny.save_model(tmp_path / "model")
    files = {file: file_digest(file) for file in folder.iterdir()}
    result = edited(folder, tmp_path / "edit", **ROME, **small)
    assert lens_probability(folder) == pytest.approx(probability(tiny.hf_model("gpt2"), ROME["prompt"], "na"), rel=1e-4)
    after = lens_probability(folder, **{"model.edit": file_of(result)})
    assert lens_probability(folder) == pytest.approx(result.metric("edit.probability_before").value, rel=1e-4)
    assert after == pytest.approx(result.metric("edit.probability").value, rel=1e-4)
    assert {file: file_digest(file) for file in folder.iterdir()} == files


@pytest.mark.parametrize("kind", ["hugging face", "bridge"])
def test_a_callers_model_is_bit_for_bit_unchanged(tiny_model, rome, stacked, small, monkeypatch, kind):
    model = tiny.hf_model("gpt2")
    if kind == "bridge":
        model = TransformerBridge.boot_transformers(str(tiny_model), device="cpu", dtype=torch.float32).eval()
    inner = getattr(model, "original_model", model)
    before = [(weight, weight.detach().clone()) for weight in inner.parameters()]

    def assert_unchanged():
        for (weight, values), now in zip(before, inner.parameters(), strict=True):
            assert now is weight and torch.equal(now, values) and now.grad is None

    # The edit was made for the same checkpoint by name.
    wanted = probability(stacked_by_hand(rome), ROME["prompt"], "na")
    assert lens_probability(model, **{"model.edit": file_of(stacked)}) == pytest.approx(wanted, rel=1e-3)
    assert_unchanged()
    again = edited(model, **ROME, **small)
    assert again.metric("edit.probability").value == pytest.approx(rome.metric("edit.probability").value, rel=1e-3)
    assert_unchanged()

    scored = []

    def fail_when_edited(*arguments, score=scoring.score):
        scored.append(True)
        if len(scored) > 1:
            raise KeyboardInterrupt
        return score(*arguments)

    monkeypatch.setattr("circuiteval.engine.scoring.score", fail_when_edited)
    with pytest.raises(KeyboardInterrupt):
        edited(model, on={"model.edit": file_of(rome)}, **SCALE, **small)
    assert_unchanged()


def test_an_edit_for_other_weights_is_refused(tmp_path, rome):
    with pytest.raises(InputError, match=r"The edit was made for .*tiny at revision files-"):
        lens_probability(tiny.save_model(tmp_path, seed=1), **{"model.edit": file_of(rome)})
    finetuned = tiny.hf_model("gpt2")
    with torch.no_grad():
        finetuned.transformer.h[2].attn.c_attn.weight[0, 0] += 1e-3
    with pytest.raises(InputError, match="has other weights"):
        lens_probability(finetuned, **{"model.edit": file_of(rome)})


def test_resume_never_crosses_edits(tiny_model, rome, stacked, tmp_path):
    path = tmp_path / "mine.safetensors"

    def resumed(source):
        edit = {"model.edit": shutil.copy(file_of(source), path)} if source else {}
        return run(tiny_model, "logit_lens", tmp_path / "runs", LENS | edit | {"resume": True})

    results = [resumed(source) for source in (None, rome, stacked, rome, None)]
    assert [bool(each.protocols["logit_lens"].reused_from) for each in results] == [False] * 3 + [True] * 2
    shown = [each.tables["logit_lens.prompts"]["probability"].item() for each in results]
    assert len(set(shown[:3])) == 3 and shown[3:] == [shown[1], shown[0]]
    assert len(group_by_setup(results)) == 3
    assert compare(results[0], results[1]).setup["edit"] == ("none", read_edit(file_of(rome)).digest)
    assert "had been edited" not in methods_of(results[0])
    assert "“na”; the output weights of L0H1, M1 and L2H0 were multiplied by 0.25." in methods_of(results[2])


def test_a_reused_edit_gives_the_same_file(tiny_model, rome, small, tmp_path):
    shutil.copytree(rome.folder, tmp_path / "earlier")
    again = edited(tiny_model, tmp_path, {"resume": True}, **ROME, **small)
    assert again.protocols["edit"].reused_from and file_of(again).read_bytes() == file_of(rome).read_bytes()


def test_an_edit_whose_table_was_cut_is_made_again(tiny_model, rome, small, tmp_path):
    table = shutil.copytree(rome.folder, tmp_path / "earlier") / "tables" / "edit.vectors.csv"
    table.write_bytes(b"".join(table.read_bytes().splitlines(keepends=True)[:-1]))
    again = edited(tiny_model, tmp_path, {"resume": True}, **ROME, **small)
    assert not again.protocols["edit"].reused_from and file_of(again).read_bytes() == file_of(rome).read_bytes()


def test_a_cut_table_gives_no_edit_file(rome):
    cut = replace(rome, tables=rome.tables | {"edit.vectors": rome.tables["edit.vectors"][:-1]})
    with pytest.raises(InputError, match="tables of this edit are damaged"):
        edit_file(cut)


def test_the_printed_command_scans_the_edited_model(tiny_model, rome, small, tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda *arguments, **options: None)
    facts = tmp_path / "my facts, 2.jsonl"
    facts.write_text(small["facts"].read_text().splitlines()[0])
    second = edited(tiny_model, tmp_path / "a, b", {"model.edit": file_of(rome)}, **ROME, **small | {"facts": facts})
    assert (
        command_line.run(*shlex.split(second.protocols["edit"].next_step.command)[3:], f"hydra.run.dir={tmp_path}/scan")
        == 0
    )
    scan = load_result(tmp_path / "scan")
    assert scan.provenance["edit"] == read_edit(file_of(second)).digest != second.provenance["edit"]
    assert scan.tables["consistency.facts"]["prompt"].tolist() == [ROME["prompt"]]


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("The file was unpickled.",)


def rewritten(path, vectors=lambda stored: stored, **changes):
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()[FORMAT_KEY]) | changes
    return safetensors.numpy.save(vectors(safetensors.numpy.load_file(path)), {FORMAT_KEY: json.dumps(header)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: pickle.dumps(Bomb()), "isn't a whole safetensors file"),
        (lambda path: b"", "isn't a whole safetensors file"),
        (lambda path: path.read_bytes()[:-4], "isn't a whole safetensors file"),
        (lambda path: path.read_bytes()[:-4] + b"\0\0\0\1", "don't have the hash"),
        (lambda path: path.read_bytes().replace(b'layer\\":0', b'layer\\":1'), "don't have the hash"),
        (lambda path: rewritten(path, lambda stored: {}), "don't have the hash"),
        (lambda path: rewritten(path, lambda stored: stored | {"more": np.zeros(1)}), "don't have the hash"),
        (lambda path: rewritten(path, changes=[]), "header can't be read"),
        (lambda path: rewritten(path, version=2, changes="new"), "Upgrade circuiteval"),
        (lambda path: safetensors.numpy.save({"weight": np.zeros(3)}), "no edit of circuiteval's"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(tiny_model, rome, tmp_path, monkeypatch, spoil, message):
    monkeypatch.setattr("circuiteval.runner.engines.engine_for", None)
    (tmp_path / "edit").write_bytes(spoil(file_of(rome)))
    with pytest.raises(InputError, match=message):
        lens_probability(tiny_model, **{"model.edit": tmp_path / "edit"})


def test_a_folder_is_no_edit(tiny_model, rome):
    with pytest.raises(InputError, match=r"that \+protocol=edit wrote"):
        lens_probability(tiny_model, **{"model.edit": rome.folder})


def test_compare_pairs_two_scans_and_lists_the_flags_that_differ(tiny_model, small, tmp_path):
    silent = edited(tiny_model, tmp_path, method="scale", nodes=["M0", "M1", "M2"], factor=0, **small)
    facts = [fact | {"paraphrases": [fact["prompt"]]} for fact in facts_it_knows(4)]

    def scan(rows, **more):
        return run(tiny_model, "consistency", settings={"protocol.facts": rows, "protocol.confidently_wrong": 0} | more)

    before = scan(facts)
    after = scan(facts, **{"model.edit": file_of(silent)})
    both = compare(before, after, output=tmp_path / "both")
    assert both.difference("consistency.known").method == "paired"
    assert not both.flags_only_a and both.flags_only_b == after.protocols["consistency"].flagged != []
    assert "Flagged only in B" in (tmp_path / "both" / "compare.html").read_text()
    assert not compare(after, after).flags_only_b and not compare(scan(facts[::-1]), after).flags_only_b


def test_an_audit_prints_an_edit_that_runs(tiny_model, small, tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.cli.task.publish", lambda *arguments, **options: None)
    audit = run(tiny_model, "censor_audit", settings={"protocol.question": "li?", "protocol.reply": "Perhaps ba."})
    (step,) = audit.protocols["censor_audit"].flagged[0].steps
    smaller = [f"protocol.{key}={path}" for key, path in small.items()]
    assert command_line.run(*shlex.split(step.command)[3:], *smaller, f"hydra.run.dir={tmp_path}") == 0
    changes = read_edit(tmp_path / "edit.safetensors").changes
    assert [each.target.factor for each in changes] == [0.5] * len(step.overrides["protocol.nodes"])
