"""TransformerLens's own small models, in the layout of their repositories."""

import json
import re

import numpy as np
import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge

from circuiteval import InputError, evaluate
from circuiteval.engine.engine import Engine
from circuiteval.engine.generation import generate
from circuiteval.models import info
from circuiteval.models.model import adopt_model
from circuiteval.runner import engines
from tests import tiny
from tests.command_line import run, setup
from tests.models.families import NATIVE, native_config
from tests.models.helpers import judged, lds
from tests.models.oracle import Oracle

pytestmark = pytest.mark.slow

REPOSITORIES = {
    "attn-only-2l": ("NeelNanda/Attn_Only_2L512W_C4_Code", {"attn_only": True}),
    "attn-only-demo": (
        "NeelNanda/Attn-Only-2L512W-Shortformer-6B-big-lr",
        {"attn_only": True, "shortformer_pos": True},
    ),
    "solu-4l-pile": ("NeelNanda/SoLU_4L_v11_old", {"act_fn": "solu_ln", "final_rms": True}),
}


def save(folder, tokenizer_name, **settings):
    """Random weights, under HookedTransformer's names and in its shapes."""
    config = native_config(
        **{"attn_only": False, "normalization": "LN", "tokenizer_name": str(tokenizer_name)} | settings
    )
    width, heads, head, hidden, vocabulary = (config[k] for k in ("d_model", "n_heads", "d_head", "d_mlp", "d_vocab"))
    block = {"ln1.w": [width], "ln1.b": [width], "attn.W_O": [heads, head, width], "attn.b_O": [width]}
    for port in "QKV":
        block |= {f"attn.W_{port}": [heads, width, head], f"attn.b_{port}": [heads, head]}
    if not config["attn_only"]:
        block |= {"ln2.w": [width], "ln2.b": [width], "mlp.W_in": [width, hidden], "mlp.W_out": [hidden, width]}
        block |= {"mlp.b_in": [hidden], "mlp.b_out": [width], "mlp.ln.w": [hidden], "mlp.ln.b": [hidden]}
    shapes = {f"blocks.{i}.{name}": shape for i in range(tiny.LAYERS) for name, shape in block.items()}
    shapes |= {"embed.W_E": [vocabulary, width], "pos_embed.W_pos": [tiny.CONTEXT, width], "ln_final.w": [width]}
    shapes |= {"unembed.W_U": [width, vocabulary]} | ({} if config.get("final_rms") else {"ln_final.b": [width]})
    torch.manual_seed(0)
    weights = {name: 0.3 * torch.randn(shape) + name.endswith(".w") for name, shape in shapes.items()}
    if folder.name.endswith("_old"):
        weights = {name: weight.mT if "W_" in name else weight for name, weight in weights.items()}
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    torch.save(weights, folder / "model_final.pth")
    return weights


@pytest.mark.parametrize("alias", REPOSITORIES)
def test_by_alias_it_is_the_model_that_transformer_lens_boots(hub, alias):
    name, settings = REPOSITORIES[alias]
    tiny.hf_tokenizer().save_pretrained(hub.folder / "someone/tokenizer")
    save(hub.folder / name, "someone/tokenizer", **settings)
    named, booted = judged(alias), judged(TransformerBridge.boot_tl_legacy(name))
    assert (named.provenance["model"], named.provenance["revision"]) == (name, hub.commit)
    assert booted.provenance["model"] == name
    np.testing.assert_allclose(lds(named), lds(booted), atol=1e-5)
    hub.stop()
    info._fetch.cache_clear()
    engines._latest.clear()
    np.testing.assert_array_equal(lds(judged(alias)), lds(named))


def test_from_a_folder_and_never_with_weights_left_at_random(tmp_path, tiny_model):
    weights = save(tmp_path / "own", tiny_model, attn_only=True)
    assert judged(tmp_path / "own").provenance["engine"] == "hooks"
    del weights["blocks.1.attn.W_O"]
    torch.save(weights, tmp_path / "own" / "model_final.pth")
    with pytest.raises(InputError, match=r"lacks weights, such as blocks\.1\.attn\.o"):
        judged(tmp_path / "own")


def test_a_model_with_no_mlps_has_none_to_ablate_or_restore():
    bridge = TransformerBridge.boot_native(native_config(attn_only=True), tokenizer=tiny.hf_tokenizer())
    with pytest.raises(InputError, match=r"MLPs can't be ablated.*it has none"):
        judged(bridge, circuit=["L0H1", "M1"])
    case = {"protocol.prompt": "ba ko li", "protocol.subject": "ko"}
    peak = evaluate(bridge, protocols="causal_trace", settings=case).metric("causal_trace.mlp_peak")
    assert (peak.verdict, peak.note) == ("undefined", "This model has no MLP outputs to restore.")


def test_without_a_cache_replies_go_on_after_another_has_ended():
    oracle, words = Oracle(NATIVE), tiny.hf_tokenizer()
    prompts = [tiny.tokenizer().encode(text) for text in ("te", "ba ko li mu na", "lo ba ke")]
    whole = [oracle.greedy(tokens, 6) for tokens in prompts]
    stop = whole[0][0]
    words.eos_token = words.convert_ids_to_tokens(stop)
    written = generate(Engine(adopt_model(NATIVE.given(), words, None)), prompts, 6)
    assert [each.said for each in written] == [reply[: (*reply, stop).index(stop)] for reply in whole]
    assert len({len(each.said) for each in written}) > 1


def test_a_trace_without_mlps_has_its_picture_and_check_refuses_mlps(tmp_path, tiny_model, capsys):
    save(tmp_path / "own", tiny_model, attn_only=True)
    case = {"protocol.prompt": "ba ko li mu", "protocol.subject": "ko", "protocol.draws": 2}
    evaluate(tmp_path / "own", protocols="causal_trace", settings=case, output=tmp_path / "out")
    assert (tmp_path / "out" / "figures" / "trace_1_prompt.svg").exists()
    captions = re.findall("<figcaption>(.*)</figcaption>", (tmp_path / "out" / "report.html").read_text())
    assert len(captions) == 1 and "Attention outputs" in captions[0] and "MLP" not in captions[0]
    assert run("check", *setup(tmp_path / "own", tmp_path), "circuit.nodes=[M0]") == 2
    assert "MLPs can't be ablated" in capsys.readouterr().err
