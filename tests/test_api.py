"""The Python API."""

import ast
import inspect

import pandas as pd
import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge

import circuiteval
from circuiteval import InputError, evaluate, load_result
from circuiteval.protocols.faithfulness import c21_output_variants as c21
from tests import tiny
from tests.command_line import rows_of, run, setup

NODES = ["L0H1", "a1.h2", (2, 0)]
FEW = {"baseline.sets": 4, "device": "cpu"}


@pytest.fixture(scope="module")
def rows():
    return rows_of(tiny.solved_prompts())


def bridge():
    return TransformerBridge.boot_transformers("tiny", hf_model=tiny.hf_model("gpt2"), tokenizer=tiny.hf_tokenizer())


def test_the_exported_names():
    classes = ["InputError", "Measure", "Metric", "Result"]
    assert sorted(circuiteval.__all__) == [*classes, "compare", "evaluate", "load_result", "register_protocol"]
    for name in circuiteval.__all__:
        # A dataclass without a docstring makes one up, so it is read from the source.
        (definition,) = ast.parse(inspect.getsource(getattr(circuiteval, name))).body
        assert ast.get_docstring(definition), name


def test_it_gives_what_the_command_line_gives_and_writes_only_when_asked(tiny_model, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = evaluate(tiny_model, NODES, pd.DataFrame(rows), "c20", settings=FEW)
    assert not list(tmp_path.iterdir())
    assert run("+protocol=c20", *setup(tiny_model, tmp_path), "hydra.run.dir=cli") == 0
    assert result.metrics == load_result("cli").metrics
    assert result.to_frame().set_index("metric").loc["C20.corrupt_restore", "random_sets"] == 20

    evaluate(tiny_model, {"roles": {"all": NODES}}, "prompts.jsonl", "c20", settings=FEW, output="kept")
    assert load_result("kept").metrics == result.metrics
    assert (tmp_path / "kept" / "report.html").is_file()


def test_a_loaded_bridge_is_left_with_no_hooks(rows):
    model = bridge()
    result = evaluate(
        model, NODES, rows, ["c20", "patching"], settings={"engine": "hooks", "protocol.c20.threshold": -9}
    )
    assert result.verdicts == {"c20": "pass", "patching": "info"}
    assert not any(point.fwd_hooks or point.bwd_hooks for point in model.hook_dict.values())
    assert all(weight.grad is None for weight in model.original_model.parameters())
    model.add_hook("blocks.0.attn.hook_z", lambda z, hook: 0 * z)
    with pytest.raises(InputError, match="hooks attached"):
        evaluate(model, NODES, rows)


def test_a_hugging_face_model_is_left_as_it_was_and_edits_to_it_count(rows):
    model, tokenizer = tiny.hf_model("gpt2").train(), tiny.hf_tokenizer()
    before = repr(model)
    first = evaluate(model, NODES, rows, "c20", tokenizer=tokenizer)
    assert (repr(model), model.training, tokenizer.pad_token) == (before, True, None)
    with torch.no_grad():
        model.transformer.h[0].attn.c_attn.weight *= 0.5
    second = evaluate(model, NODES, rows, "c20", tokenizer=tokenizer)
    assert first.provenance["revision"] != second.provenance["revision"]
    assert first.metric("C20.ld_full").value != second.metric("C20.ld_full").value


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"circuit": [1.1]}, "L10H10"),
        ({"circuit": None}, "needs a circuit"),
        ({"circuit": "io"}, "Did you mean 'ioi'"),
        ({"protocols": ["c20", "fait"]}, "Did you mean 'faith'"),
        ({"ablation": "zeros"}, "Did you mean 'zero'"),
        ({"settings": {"baseline.set": 1}}, "Did you mean 'baseline.sets'"),
        ({"settings": {"resume": True}}, "output="),
        ({"model": object()}, "model must be"),
    ],
)
def test_bad_input_raises(tiny_model, rows, changes, words):
    with pytest.raises(InputError, match=words):
        evaluate(**{"model": tiny_model, "circuit": NODES, "prompts": rows} | changes)


def test_a_crash_raises_unless_other_protocols_finished(tiny_model, rows, monkeypatch):
    monkeypatch.setattr(c21, "spread", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        evaluate(tiny_model, NODES, rows, "c21", settings=FEW)
    with pytest.warns(RuntimeWarning, match="c21: ZeroDivisionError"):
        result = evaluate(tiny_model, NODES, rows, ["c21", "c20"], settings=FEW)
    assert result.status == "error"
    assert result.metric("C20.corrupt_restore").value is not None


def test_the_notebook_display_keeps_text_as_text(tiny_model, rows):
    result = evaluate(tiny_model, NODES, rows, "c20", settings=FEW)
    result.error = "<script>alert(1)</script>"
    shown = result._repr_html_()
    assert f"{result.metrics[0].value:.3f}" in shown
    assert "<script>" not in shown
    assert "&lt;script&gt;" in shown
