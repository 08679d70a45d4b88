"""The Python API."""

import ast
import inspect
import io
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge

import circuiteval
from circuiteval import InputError, Result, Sweep, compare, evaluate, load_result
from circuiteval.protocols.faithfulness import c21_output_variants as c21
from circuiteval.results.folders import locked
from circuiteval.runner import engines
from tests import tiny
from tests.command_line import rows_of, run, setup, write_prompts

NODES = ["L0H1", "a1.h2", (2, 0)]
FEW = {"baseline.sets": 4, "device": "cpu"}


@pytest.fixture(scope="module")
def rows():
    return rows_of(tiny.solved_prompts())


@pytest.fixture(scope="module")
def with_one_random_set(tiny_model, rows):
    return evaluate(tiny_model, NODES, rows, "c20", settings={"baseline": {"sets": 1}})


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """They are slow to draw, and have tests of their own."""
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for", lambda result: [])
    monkeypatch.setattr("circuiteval.reporting.html.page.makers_for_sweep", lambda sweep: [])


def bridge():
    return TransformerBridge.boot_transformers("tiny", hf_model=tiny.hf_model("gpt2"), tokenizer=tiny.hf_tokenizer())


def test_the_exported_names():
    classes = ["InputError", "Measure", "Metric", "Result", "Sweep"]
    functions = ["compare", "evaluate", "explore", "load_circuit", "load_result", "register_protocol"]
    assert sorted(circuiteval.__all__) == [*classes, *functions]
    for name in circuiteval.__all__:
        # A dataclass without a docstring makes one up, so it is read from the source.
        (definition,) = ast.parse(inspect.getsource(getattr(circuiteval, name))).body
        assert ast.get_docstring(definition), name


@pytest.mark.slow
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


@pytest.mark.slow
def test_an_output_folder_is_locked_and_a_smaller_sweep_inherits_nothing(tiny_model, rows, tmp_path, monkeypatch):
    monkeypatch.setattr("circuiteval.api.publish", lambda result, folder: None)
    sweep = partial(evaluate, tiny_model, NODES, rows, "c22", settings=FEW, output=tmp_path)
    with locked(tmp_path), pytest.raises(InputError, match="Another run is writing"):
        sweep("mean")
    sweep(["mean", "zero", "resample"])
    sweep(["zero", "mean"])
    assert (tmp_path / "compare.csv").is_file()
    assert [len(load_result(folder).results) for folder in (tmp_path, tmp_path / "replaced/1")] == [2, 3]


@pytest.mark.slow
def test_a_loaded_bridge_is_left_with_no_hooks(rows):
    model = bridge()
    result = evaluate(
        model, NODES, rows, ["c20", "patching"], settings={"engine": "hooks", "protocol.c20.threshold": -9}
    )
    assert result.verdicts == {"c20": "inconclusive", "patching": "info"}
    assert not any(point.fwd_hooks or point.bwd_hooks for point in model.hook_dict.values())
    assert all(weight.grad is None for weight in model.original_model.parameters())
    model.add_hook("blocks.0.attn.hook_z", lambda z, hook: 0 * z)
    with pytest.raises(InputError, match="hooks attached"):
        evaluate(model, NODES, rows)


@pytest.mark.slow
def test_a_hugging_face_model_is_left_as_it_was_and_edits_to_it_count(rows):
    model = tiny.hf_model("gpt2").train()
    tokenizer = tiny.hf_tokenizer()
    before = repr(model)
    first = evaluate(model, NODES, rows, "c20", tokenizer=tokenizer)
    assert (repr(model), model.training, tokenizer.pad_token) == (before, True, None)
    with torch.no_grad():
        model.transformer.h[0].attn.c_attn.weight *= 0.5
    second = evaluate(model, NODES, rows, "c20", tokenizer=tokenizer)
    assert first.setup.model.revision != second.setup.model.revision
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
        ({"settings": {"baseline": {"set": 1}}}, "Did you mean 'baseline.sets'"),
        ({"settings": {"protocol.c20.threshold": 1}, "protocols": "c20"}, "Write 'protocol.threshold'"),
        ({"settings": {"protocol.treshold": 1}}, "Did you mean 'protocol.c20.threshold'"),
        ({"settings": {"resume": True}}, "output="),
        ({"model": object()}, "model must be"),
    ],
)
def test_bad_input_raises(tiny_model, rows, changes, words):
    with pytest.raises(InputError, match=words):
        evaluate(**{"model": tiny_model, "circuit": NODES, "prompts": rows} | changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": None}, "model must be a name, .* not None"),
        ({"circuit": 5}, "circuit must be .* not int 5"),
        ({"prompts": b"ioi"}, "prompts must be .* not bytes"),
        ({"protocols": None}, "protocols must be a name or a list"),
        ({"protocols": ["c20", len]}, r"protocols\[1\] must be a name .*register_protocol"),
        ({"protocols": {"c20": {"threshold": 1}}}, "with any settings in settings="),
        ({"protocols": ["all"]}, "Pass protocols='all'"),
        ({"ablation": 3}, "ablation must be a name or a list"),
        ({"ablation": ["mean", ["zero"]]}, r"ablation\[1\] must be a name, not list"),
        ({"ablation": []}, "ablation is empty"),
        ({"ablation": ["zero", "zero"]}, "'zero' twice"),
        ({"model": torch.nn.Linear(1, 1), "tokenizer": "gpt2"}, "tokenizer must be .* not str 'gpt2'"),
        ({"settings": ["seed=1"]}, "settings must be a dict"),
        ({"settings": {1: 2}}, "Each key of settings must be a str"),
        ({"settings": {"seed": {1}}}, r"settings\['seed'\] must be .* not set"),
        ({"settings": {"wandb.project": 1}}, r"settings\['wandb.project'\] = 1: input should be a valid string.$"),
        ({"settings": {"protocol.c20.threshold": "1"}}, r"settings\['protocol.c20.threshold'\] = '1'"),
        ({"metrics": len}, "metrics must be a dict"),
        ({"metrics": {"x": 1}}, "'x' needs a function"),
        ({"output": True}, "output must be a path"),
        ({"circuit": None, "output": None}, "protocols='discover'"),
    ],
)
def test_a_wrong_argument_is_worded_for_python_and_writes_nothing(tiny_model, rows, tmp_path, changes, words):
    with pytest.raises(InputError, match=words):
        evaluate(**{"model": tiny_model, "circuit": NODES, "prompts": rows, "output": tmp_path} | changes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Result().metric(1), "Unknown metric 1"),
        (lambda: load_result(None), "path must be a path"),
        (lambda: load_result(".", tables="no"), "tables must be True or False"),
        (lambda: compare(Result(), Sweep([])), r"b must be a Result, such as sweep\[0\]"),
        (lambda: compare(Result(), Result(), output=1), "output must be a path"),
    ],
)
def test_a_wrong_type_for_the_other_functions(call, words):
    with pytest.raises(InputError, match=words):
        call()


@pytest.mark.slow
def test_a_list_of_ablations_gives_a_sweep_that_is_stored_as_the_command_lines(tiny_model, rows, tmp_path, monkeypatch):
    loads = []
    load = engines.load_model
    monkeypatch.setattr(engines, "load_model", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.setattr("circuiteval.api.publish", lambda result, folder: None)
    engines._latest.clear()
    settings = FEW | {"seed": np.int64(1), "ablation.steps": 1, "baseline.sets": 0}
    sweep = evaluate(tiny_model, NODES, iter(rows), "c20", ["zero", "optimal"], settings=settings, output=tmp_path)
    assert (len(loads), sweep["optimal"].config["ablation"]["steps"]) == (1, 1)
    del settings["ablation.steps"]
    assert sweep["zero"].metrics == evaluate(tiny_model, NODES, rows, "c20", "zero", settings=settings).metrics

    pd.testing.assert_frame_equal(load_result(tmp_path).to_frame(), sweep.to_frame())
    assert all((tmp_path / name).is_file() for name in ("report.html", "summary.csv"))
    # Optimal ablation fits on half of the rows, so a difference wouldn't be the ablation's alone.
    assert (sweep.axes, sweep.differences) == (["ablation", "prompts"], {})
    assert compare(tmp_path / "0", tmp_path / "1").setup["ablation.name"] == ("zero", "optimal")
    (tmp_path / "1" / "result.json").write_text("{")
    with pytest.warns(RuntimeWarning, match="left out of the sweep"):
        assert len(load_result(tmp_path)) == 1


@pytest.mark.slow
def test_a_dict_of_settings_leaves_its_neighbours_their_defaults(with_one_random_set):
    assert with_one_random_set.config["baseline"] == {"sets": 1, "prompts": 64, "match": "layer"}


@pytest.mark.slow
def test_a_sweep_keeps_the_ablations_that_can_run(tiny_model):
    rows = rows_of(tiny.solved_prompts(counterfactuals=False))
    with pytest.warns(RuntimeWarning, match="under counterfactual ablation"):
        sweep = evaluate(tiny_model, NODES, rows, "c20", ["counterfactual", "zero"], settings=FEW)
    assert [result.status for result in sweep] == ["invalid", "ok"]


@pytest.mark.slow
def test_a_terminal_shows_each_job_and_protocol(tiny_model, rows, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert evaluate(tiny_model, NODES, rows, "c20", ["zero"], settings=FEW)["zero"].status == "ok"
    assert "zero (1 of 1): c20" in screen.getvalue()


CALLER = """
import logging, sys, warnings

def state():
    loggers = [logging.getLogger(name) for name in (None, "mine", "httpx")]
    return [(each.level, list(each.handlers), each.propagate) for each in loggers], list(warnings.filters)

logging.basicConfig(level=logging.INFO)
logging.getLogger("httpx").setLevel(logging.DEBUG)
warnings.filterwarnings("error", message="mine")
before = state()

import circuiteval

def evaluate(prompts):
    circuiteval.evaluate(sys.argv[1], ["L0H1"], prompts, "c20", settings={"baseline.sets": 0})

evaluate(sys.argv[2])
assert state() == before, (state(), before)

import huggingface_hub.utils as hub, transformers

assert transformers.logging.get_verbosity() == logging.WARNING
assert transformers.logging.is_progress_bar_enabled() and not hub.are_progress_bars_disabled()
transformers.logging.set_verbosity_info()
hub.disable_progress_bars("mine")
before = state()
try:
    evaluate("absent.jsonl")
except circuiteval.InputError:
    assert state() == before and transformers.logging.get_verbosity() == logging.INFO
    assert hub.are_progress_bars_disabled("mine") and not hub.are_progress_bars_disabled()
    print("unchanged")
"""


@pytest.mark.slow
def test_the_callers_logging_and_warning_filters_stay_as_they_were(tiny_model, tmp_path):
    """In a new process, where the libraries are first imported during the call."""
    command = [sys.executable, "-c", CALLER, tiny_model, write_prompts(tmp_path / "prompts.jsonl")]
    own = {name: value for name, value in os.environ.items() if not name.endswith(("_PROGRESS_BARS", "_VERBOSITY"))}
    done = subprocess.run(command, capture_output=True, text=True, env=own, timeout=600)
    assert done.stdout == "unchanged\n", done.stderr


@pytest.mark.slow
def test_a_crash_raises_unless_other_protocols_finished(tiny_model, rows, monkeypatch):
    monkeypatch.setattr(c21, "spread", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        evaluate(tiny_model, NODES, rows, "c21", settings=FEW)
    with pytest.warns(RuntimeWarning, match="c21: ZeroDivisionError"):
        result = evaluate(tiny_model, NODES, rows, ["c21", "c20"], settings=FEW)
    assert result.status == "error"
    assert result.metric("C20.corrupt_restore").value is not None


@pytest.mark.slow
def test_the_notebook_display_keeps_text_as_text(with_one_random_set):
    result = replace(with_one_random_set, status="error", error="<script>alert(1)</script>")
    shown = result._repr_html_()
    assert f"{result.metrics[0].value:.3f}" in shown
    assert "<script>" not in shown
    assert "&lt;script&gt;" in shown
