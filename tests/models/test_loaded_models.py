"""Models that the caller has loaded: bridges, hooks, other layouts and devices."""

import functools

import numpy as np
import pytest
import torch
import transformers
from transformer_lens.model_bridge import TransformerBridge
from transformers.utils.import_utils import is_env_variable_true

from circuiteval import InputError
from circuiteval.engine.generation import generate, stop_tokens
from circuiteval.models import read_model_info
from circuiteval.models.model import adopt_model, load_model
from tests import tiny
from tests.engine.edge_helpers import LOCAL
from tests.engine.helpers import engine_for, tokenizer
from tests.models.helpers import NODES, judged, lds, rows

pytestmark = pytest.mark.slow

EDGES = ["input->M0", "M0->logits"]


@torch.no_grad()
def plain_lds(model):
    logits = [model(torch.tensor([tokenizer().encode(row["prompt"])])).logits[0, -1].float() for row in rows()]
    token = tokenizer().single_token
    return np.array(
        [each[token(r["answer"])] - each[token(r["wrong"])] for each, r in zip(logits, rows(), strict=True)]
    )


@pytest.mark.parametrize(
    ("family", "lacks"), [("qwen2", ["bos_token"]), ("llama", ["bos_token", "eos_token"]), ("neox", []), ("opt", [])]
)
def test_a_bridge_gives_what_its_checkpoint_gives_by_name(tmp_path, family, lacks):
    backend, special = tiny.hf_tokenizer().backend_tokenizer, {"bos_token", "eos_token"} - {*lacks}
    words = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **dict.fromkeys(special, "<|endoftext|>"))
    tiny.hf_model(family, eos_token_id=7).save_pretrained(tmp_path)
    words.save_pretrained(tmp_path)
    bridge = TransformerBridge.boot_transformers(str(tmp_path), device="cpu")
    named, booted = judged(tmp_path), judged(bridge)
    assert named.provenance["bos"] == booted.provenance["bos"] == (family == "opt")
    np.testing.assert_allclose(lds(booted), lds(named), atol=1e-5)
    by_name = load_model(read_model_info(str(tmp_path)), "float32", torch.device("cpu"))
    assert stop_tokens(adopt_model(bridge, None, None)) == stop_tokens(by_name) == {7, *[0] * ("eos_token" in special)}
    # The bridge keeps the BOS that it made up, and it can still be asked for.
    assert adopt_model(bridge, None, True).info.tokenizer.prefix == (bridge.tokenizer.bos_token_id,) == (0,)


def test_loading_asks_no_service_to_convert_a_checkpoint(tiny_model, monkeypatch):
    switch, seen, load = "DISABLE_SAFETENSORS_CONVERSION", [], transformers.AutoModelForCausalLM.from_pretrained
    monkeypatch.delenv(switch, raising=False)

    def watched(*given, **options):
        seen.append(is_env_variable_true(switch))
        return load(*given, **options)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", watched)
    load_model(read_model_info(str(tiny_model)), "float32", torch.device("cpu"))
    assert seen == [True] and not is_env_variable_true(switch)


class Scaled(torch.nn.Linear):
    def forward(self, x):
        return 1.2 * super().forward(x)


def late_hook(model):
    """It leaves texts as short as those of the check at load alone."""
    late = lambda module, inputs, output: output + 0.5 * (torch.arange(output.shape[1]) == 5)[:, None]  # noqa: E731
    model.model.layers[2].mlp.register_forward_hook(lambda *given: late(*given).to(given[2].dtype))


def own_forward(model):
    mlp = model.model.layers[1].mlp
    mlp.forward = functools.wraps(mlp.forward)(
        functools.partial(lambda self, x: 0.8 * type(self).forward(self, x), mlp)
    )


CHANGES = {
    "a torch hook on model.layers.1.mlp": lambda model: model.model.layers[1].mlp.register_forward_hook(
        lambda module, inputs, output: 0.8 * output
    ),
    "a torch hook on model.layers.2": lambda model: model.model.layers[2].register_forward_pre_hook(
        lambda module, inputs: (inputs[0] + 0.3, *inputs[1:])
    ),
    "a torch hook on model.layers.2.mlp": late_hook,
    "code of its own in model.layers.1.mlp": own_forward,
    "code of its own in model.layers.0.mlp.up_proj": lambda model: setattr(
        model.model.layers[0].mlp.up_proj, "__class__", Scaled
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_model_is_run_and_told(change, dtype):
    model = tiny.hf_model("llama").to(dtype)
    unchanged = plain_lds(model)
    CHANGES[change](model)
    result = judged(model, tiny.hf_tokenizer())
    assert result.provenance["engine"] == "hooks" and change in result.provenance["engine_note"]
    assert any(f"The model has {change}." in caveat.text for caveat in result.caveats)
    assert np.abs(lds(result)[:, 0] - plain_lds(model)).max() < 0.05 < np.abs(plain_lds(model) - unchanged).max()
    for given in ({"engine": "fast"}, {"circuit": EDGES}, {"circuit": EDGES, "engine": "hooks"}):
        with pytest.raises(InputError, match=change):
            judged(model, tiny.hf_tokenizer(), **given)


def test_a_torch_hook_on_a_bridge_counts_and_is_never_resumed(tmp_path):
    bridge = TransformerBridge.boot_transformers(
        "tiny", hf_model=tiny.hf_model("gpt2").bfloat16(), tokenizer=tiny.hf_tokenizer()
    )
    assert adopt_model(bridge, None, None).alteration is None
    seen = []
    for factor in (0, 2):
        with bridge.blocks[1].mlp.register_forward_hook(lambda module, inputs, output, factor=factor: factor * output):
            result = judged(bridge, output=tmp_path, resume=True)
        assert "a torch hook on transformer.h.1.mlp" in result.provenance["engine_note"]
        seen.append(lds(result))
    assert np.abs(seen[0] - seen[1]).max() > 0.1
    with bridge.register_forward_hook(lambda module, inputs, logits: logits.index_fill(-1, torch.tensor(7), 99)):
        assert generate(engine_for(bridge), [(0, 5)], 2)[0].tokens == (7, 7)


@pytest.mark.parametrize("path", ["transformer.ln_f", "transformer.h.1.attn", "transformer.h.0.attn.c_attn"])
def test_a_hook_that_the_bridge_would_pass_by_is_refused(path):
    model = tiny.hf_model("gpt2").bfloat16()
    model.get_submodule(path).register_forward_hook(lambda module, inputs, output: None)
    with pytest.raises(InputError, match=f"a torch hook on {path}, which TransformerLens never calls"):
        judged(model, tiny.hf_tokenizer())


def test_a_projection_of_torchs_own_modules_runs_through_hooks():
    model = tiny.hf_model("llama").bfloat16()
    mlp = model.model.layers[1].mlp
    mlp.down_proj = torch.nn.Sequential(mlp.down_proj, torch.nn.Tanh())
    result = judged(model, tiny.hf_tokenizer())
    assert "a projection in layer 1" in result.provenance["engine_note"]
    np.testing.assert_allclose(lds(result)[:, 0], plain_lds(model), atol=0.05)


def test_a_bridge_that_computes_something_else_is_refused(monkeypatch):
    from transformer_lens.model_bridge.generalized_components import NormalizationBridge

    monkeypatch.setattr(NormalizationBridge, "_eps", lambda self: 1.0)
    with pytest.raises(InputError, match="Through TransformerLens, a log-probability differs"):
        judged(tiny.hf_model("gpt2"), tiny.hf_tokenizer())


def test_a_multimodal_gemma_runs_fast_and_installs_nothing(tmp_path, commands):
    text = tiny.hf_model("gemma3", **LOCAL).config.to_dict()
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision | {"image_size": 16, "patch_size": 8}, mm_tokens_per_image=4
    )
    model = tiny.scrambled(transformers.Gemma3ForConditionalGeneration(config))
    model.save_pretrained(tmp_path)
    tiny.hf_tokenizer().save_pretrained(tmp_path)
    for circuit in (NODES, EDGES):
        named = judged(tmp_path, circuit=circuit, engine="fast")
        loaded = judged(model, tiny.hf_tokenizer(), circuit, engine="hooks")
        np.testing.assert_allclose(lds(named), lds(loaded), atol=1e-4)
        np.testing.assert_allclose(lds(named)[:, 0], plain_lds(model), atol=1e-4)
    assert not [command for command in commands if "pip" in command]


@pytest.mark.parametrize("in_config", [True, False])
def test_a_hybrid_has_no_circuits_and_still_writes(monkeypatch, in_config):
    if not in_config:
        monkeypatch.setattr("circuiteval.models.families.HEADLESS_LAYERS", ())
    model = tiny.hf_model("lfm2")
    for protocol in ("faith", "ri3b", "weights"):
        with pytest.raises(InputError, match=r"Circuits can't be run on .* layer 0"):
            judged(model, tiny.hf_tokenizer(), protocols=protocol)
    prompts = [tokenizer().encode(text) for text in ("ba ko li mu", "te")]
    for prompt, reply in zip(prompts, generate(engine_for(model), prompts, 4), strict=True):
        logits = model(torch.tensor([prompt + reply.tokens])).logits[0, len(prompt) - 1 : -1]
        assert tuple(logits.argmax(1).tolist()) == reply.tokens


@pytest.mark.parametrize("layout", [{"do_layer_norm_before": False}, {"word_embed_proj_dim": 16}])
def test_either_half_of_opt_350ms_layout_runs(layout, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(f"{word} ko li" for word in tiny.WORDS[:6]))
    (tmp_path / "features.yaml").write_text("some: [ba]")
    inputs = {"protocol.cm1.corpus": tmp_path / "texts.txt", "protocol.cm1.features": tmp_path / "features.yaml"}
    model = tiny.hf_model("opt", **layout)
    result = judged(model, tiny.hf_tokenizer(), protocols=["faith", "cm1"], **inputs)
    np.testing.assert_allclose(lds(result)[:, 0], plain_lds(model), atol=1e-4)
    assert result.verdicts["cm1"] == "undefined" and "direct logits" in result.metric("CM1.normative_account").note


def test_an_offloaded_model_is_refused(tiny_model, tmp_path):
    places = {f"transformer.{name}": "cpu" for name in ("wte", "wpe", "ln_f")} | {
        "lm_head": "cpu",
        "transformer.h": "disk",
    }
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model, device_map=places, offload_folder=tmp_path)
    bridge = TransformerBridge.boot_transformers(str(tiny_model), device_map=places, offload_folder=str(tmp_path))
    for each in (model, bridge):
        with pytest.raises(InputError, match="offloaded"):
            judged(each, tiny.hf_tokenizer())


def test_a_model_on_several_gpus_is_refused():
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

    model, mode = tiny.hf_model("gpt2"), FakeTensorMode()
    for i, weight in enumerate(model.transformer.h[1].mlp.c_fc._parameters):
        placed = FakeTensor(mode, torch.empty(1, device="meta"), torch.device("cuda", i))
        model.transformer.h[1].mlp.c_fc._parameters[weight] = placed
    with pytest.raises(InputError, match="spread over cpu, cuda:0 and cuda:1"):
        judged(model, tiny.hf_tokenizer())


@pytest.mark.parametrize("supported", [True, False])
def test_half_precision_on_a_cpu_without_it_gets_a_warning(monkeypatch, capsys, supported):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: supported, raising=False)
    judged(tiny.hf_model("gpt2").bfloat16(), tiny.hf_tokenizer(), engine="hooks")
    assert ("no fast kernels for bfloat16" in capsys.readouterr().err) != supported
