"""Weights go straight to their device, and a run that can't fit there is refused before they load."""

import gc
import json
import re
from dataclasses import replace

import pytest
import transformers

from circuiteval import InputError, evaluate
from circuiteval.engine.engine import Engine
from circuiteval.models import read_model_info
from circuiteval.models.model import footprint_of, load_model
from circuiteval.runner import engines
from tests import command_line, tiny
from tests.command_line import rows_of, run
from tests.engine.edge_helpers import PLANTED
from tests.stand_in_gpu import GPU, on_gpu, posing_gpu

GIB = 1 << 30
LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


@pytest.fixture(autouse=True)
def no_model_is_held(monkeypatch):
    monkeypatch.setattr(engines, "_latest", {})


@pytest.fixture
def large(tmp_path):
    """The folder of a model with Llama 3 8B's shape. It has no weights, so loading them would fail."""
    folder = tmp_path / "large"
    transformers.LlamaConfig(**LLAMA_8B).save_pretrained(folder)
    tiny.hf_tokenizer().save_pretrained(folder)
    return folder


def on_cuda(model, folder, *more):
    return ["+protocol=faith", *command_line.setup(model, folder)[:-1], "device=cuda", *more]


def test_weights_are_never_all_in_host_memory(tiny_model, monkeypatch):
    load = transformers.AutoModelForCausalLM.from_pretrained
    arrived = []

    def watched(*arguments, **options):
        model, report = load(*arguments, **options)
        arrived.extend(map(on_gpu, [*model.parameters(), *model.buffers()]))
        return model, report

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", watched)
    with posing_gpu():
        assert load_model(read_model_info(str(tiny_model)), "bfloat16", GPU).device == GPU
    assert arrived and all(arrived)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "neox", "llama", "bloom", "mpt", "phi3", "gemma2"])
def test_the_weights_and_their_copies_are_what_the_device_then_holds(family, tmp_path):
    tiny.hf_model(family, hidden_size=128).save_pretrained(tmp_path)
    tiny.hf_tokenizer().save_pretrained(tmp_path)
    info = read_model_info(str(tmp_path))
    with posing_gpu() as gpu:
        engine = Engine(load_model(info, "float32", GPU))
        _ = info.family and engine.network
        gc.collect()
        assert 0.98 * gpu.bytes < footprint_of(info, "float32").weights <= gpu.bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("circuit", "protocol", "settings"),
    [
        (["L0H1"], "faith", {}),
        (["L0H1"], "faith", {"engine": "hooks"}),
        (["M0N1"], "faith", {"model.dtype": "bfloat16"}),
        (PLANTED, "faith", {}),
        (None, "discover", {"protocol.method": "eap", "protocol.size": 5, "protocol.held_out": 0}),
    ],
)
def test_the_estimate_is_no_more_than_the_leanest_run_takes(tiny_model, monkeypatch, circuit, protocol, settings):
    estimates = []
    monkeypatch.setattr(
        "circuiteval.models.model.loading.require_room", lambda *given: estimates.append(footprint_of(*given[:2]))
    )
    rows = rows_of(tiny.solved_prompts(n=5, lengths=(100,)))
    settings = {"baseline.sets": 0, "batch_size": 1, "cache_mb": 0, "device": "cuda"} | settings
    with posing_gpu() as gpu:
        evaluate(tiny_model, circuit, rows, protocol, "counterfactual", settings=settings)
    assert estimates[0].weights < estimates[0].total <= gpu.peak


@pytest.mark.slow
@pytest.mark.parametrize("command", [["check"], []])
def test_a_run_that_cannot_fit_is_refused_with_the_dtype_that_would(large, tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    with posing_gpu(24 * GIB):
        assert run(*command, *on_cuda(large, tmp_path)) == 2
    said = " ".join(capsys.readouterr().err.split())
    assert re.search(r"needs at least 29\.9 GiB.*24\.0 GiB is free on cuda.*model\.dtype=bfloat16 it needs 15\.0", said)


@pytest.mark.slow
def test_check_gives_the_estimate_where_it_fits_and_where_the_device_is_elsewhere(large, tmp_path, capsys):
    arguments = on_cuda(large, tmp_path, "model.dtype=bfloat16")
    with posing_gpu(24 * GIB):
        assert run("check", *arguments) == 0
    assert "at least 15.0 GiB" in capsys.readouterr().out
    assert run("check", *arguments[:-2], "device=cuda:99") == 0
    said = capsys.readouterr().out
    assert "at least 29.9 GiB" in said and "no device=cuda:99" in said


@pytest.mark.parametrize(
    ("dtype", "workload", "on_device", "on_host", "remedy"),
    [
        ("bfloat16", {"edges": True}, 16, 0, "With circuit.level=nodes it"),
        ("float32", {"edges": True}, 16, 0, "With model.dtype=bfloat16 circuit.level=nodes it"),
        ("bfloat16", {"gradients": True, "changed_tokens": 1000}, 16, 64, "With device=cpu it"),
        ("float32", {}, 8, 8, "Use a device with more free memory"),
    ],
)
def test_the_remedy_is_one_that_fits(large, monkeypatch, dtype, workload, on_device, on_host, remedy):
    free = {"cuda": on_device * GIB, "cpu": on_host * GIB}
    monkeypatch.setattr("circuiteval.models.model.footprint.free_bytes", lambda device: free[device.type])
    info = read_model_info(str(large))
    with pytest.raises(InputError, match=remedy):
        load_model(replace(info, workload=replace(info.workload, **workload)), dtype, GPU)


@pytest.mark.slow
def test_the_model_of_an_earlier_job_does_not_count_against_the_next(tmp_path):
    tiny.hf_model("llama", hidden_size=256).save_pretrained(tmp_path)
    tiny.hf_tokenizer().save_pretrained(tmp_path)
    weights = footprint_of(read_model_info(str(tmp_path)), "float32").weights
    with posing_gpu(int(1.9 * weights)):
        for bos in (True, True, False):
            settings = {"baseline.sets": 0, "device": "cuda", "engine": "hooks", "model.bos": bos}
            assert evaluate(tmp_path, ["L0H1"], rows_of(tiny.prompts(n=6)), "faith", settings=settings).status == "ok"


def test_quantised_weights_are_not_estimated(large):
    config = json.loads((large / "config.json").read_text()) | {"quantization_config": {"quant_method": "gptq"}}
    (large / "config.json").write_text(json.dumps(config))
    assert footprint_of(read_model_info(str(large)), "float32") is None
