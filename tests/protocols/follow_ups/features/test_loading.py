"""Which SAEs are refused, how releases are read, and what `resume` sees of them."""

import json
import shutil
import sys
from dataclasses import replace

import pytest
import torch
from huggingface_hub.errors import EntryNotFoundError
from sae_lens.loading import pretrained_sae_loaders as loaders
from safetensors.torch import load_file, save_file

from circuiteval import InputError
from circuiteval.models import read_model_info
from circuiteval.models import sae as sae_loading
from tests.protocols.follow_ups.features.helpers import dictionary, features, named_tiny, rotation, saved

RELEASE = "gpt2-small-res-jb"
ID = "blocks.1.hook_resid_pre"
OTHER_ID = "blocks.2.hook_resid_pre"


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr("circuiteval.runner.engines.engine_for", lambda *_: pytest.fail("The weights were loaded."))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder that stands in for the repository of any release."""

    def download(repo_id, filename, force_download):
        if not (tmp_path / "hub" / filename).exists():
            raise EntryNotFoundError(filename)
        return str(tmp_path / "hub" / filename)

    monkeypatch.setattr("sae_lens.loading.pretrained_sae_loaders.hf_hub_download", download)
    sae_loading._from_release.cache_clear()
    return tmp_path / "hub"


@pytest.fixture(scope="module")
def gpt2(tiny_model, tmp_path_factory):
    """The tiny model, in a folder with GPT-2's name."""
    return shutil.copytree(tiny_model, tmp_path_factory.mktemp("named") / "gpt2")


def with_config(folder, metadata=(), **fields):
    config = json.loads((folder / "cfg.json").read_text())
    (folder / "cfg.json").write_text(json.dumps(config | fields | {"metadata": config["metadata"] | dict(metadata)}))


def with_weights(folder, change):
    weights = {key: value.clone() for key, value in load_file(folder / "sae_weights.safetensors").items()}
    change(weights)
    save_file(weights, folder / "sae_weights.safetensors")


FOLDED = {"hook_name": "blocks.1.attn.hook_z", "model_from_pretrained_kwargs": {"fold_value_biases": True}}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: dictionary(torch.eye(16)).save_model(f), "width 16, but .* has width 32"),
        (lambda f: with_config(f, {"model_name": "pythia-70m"}), "trained on 'pythia-70m'"),
        (lambda f: with_config(f, {"model_name": 7}), "model_name = 7, which is no str"),
        (lambda f: with_config(f, {"hook_name": "blocks.3.hook_resid_pre"}), "layer 3, but .* has 3 layers"),
        (lambda f: with_config(f, {"hook_name": "blocks.1.attn.hook_q"}), "where features can't be ablated"),
        (lambda f: with_config(f, {"hook_name": None}), "doesn't say where it reads"),
        (lambda f: with_config(f, {"hook_head_index": 0}), "a single head"),
        (lambda f: with_config(f, FOLDED), "processed attention weights"),
        (lambda f: with_config(f, {"neuronpedia_id": 'a/b"><script>'}), "isn't of the form MODEL/SAE"),
        (lambda f: with_config(f, architecture="transcoder", d_out=32), "kind 'transcoder'"),
        (lambda f: with_config(f, architecture="batchtopk"), "kind 'batchtopk'"),
        (lambda f: with_config(f, normalize_activations="expected_average_only_in"), "don't hold that scale"),
        (lambda f: with_config(f, d_sae=5), "can't be read.*size mismatch"),
        (lambda f: (f / "cfg.json").write_text("{"), "can't be read.*JSONDecodeError"),
        (lambda f: (f / "cfg.json").unlink(), "has no cfg.json"),
        (lambda f: (f / "sae_weights.safetensors").rename(f / "sae.pt"), "has no sae_weights.safetensors"),
        (lambda f: torch.save(dictionary().state_dict(), f / "sae_weights.safetensors"), "can't be read.*Safetensor"),
        (lambda f: with_weights(f, lambda weights: weights.pop("b_dec")), "can't be read.*Missing key.*b_dec"),
        (lambda f: with_weights(f, lambda weights: weights["W_dec"].fill_(torch.nan)), "W_dec isn't finite"),
        (shutil.rmtree, "no such folder"),
    ],
)
@pytest.mark.slow
def test_a_foreign_or_damaged_folder_is_refused_before_the_weights_load(
    tiny_model, tmp_path, no_weights, damage, message
):
    damage(folder := saved(tmp_path))
    with pytest.raises(InputError, match=f"The SAE '.*sae': .*{message}"):
        features(tiny_model, folder, tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sae_id": "x"}, "sae_id is for a release"),
        ({"top": 201}, "less than or equal to 200"),
        ({"question": "ba", "prompt": "ko"}, "both a protocol.question and a protocol.prompt"),
        ({"reply": "ba"}, "no question"),
        ({"prompt": None, "answer": None}, "no prompt to look at"),
        ({"corpus": "missing.txt"}, "There is no file"),
    ],
)
def test_bad_settings_are_refused_before_the_weights_load(tiny_model, tmp_path, no_weights, settings, message):
    with pytest.raises(InputError, match=message):
        features(tiny_model, saved(tmp_path), tmp_path, **settings)


@pytest.mark.parametrize(
    ("family", "config", "hook", "message"),
    [
        ("neox", {}, "hook_resid_mid", "run in parallel"),
        ("gptj", {}, "hook_resid_mid", "which this model doesn't have"),
        ("opt", {"do_layer_norm_before": False}, "hook_resid_mid", "can't be changed in this model"),
        ("qwen3", {}, "attn.hook_z", "width 32, but .* has width 64"),
    ],
)
def test_a_hook_that_the_model_lacks_is_refused(tmp_path, family, config, hook, message):
    with pytest.raises(InputError, match=message):
        features(named_tiny(family, **config), saved(tmp_path, dictionary(hook=f"blocks.1.{hook}")), tmp_path)


def test_without_the_extra_the_message_says_what_to_install(tiny_model, tmp_path, no_weights, monkeypatch):
    folder = saved(tmp_path)
    monkeypatch.setitem(sys.modules, "sae_lens", None)
    with pytest.raises(InputError, match=r"Install the extra circuiteval\[sae\]"):
        features(tiny_model, folder, tmp_path)


@pytest.mark.parametrize(
    ("release", "sae_id", "message"),
    [
        ("gpt2-small-res", ID, "No folder and no SAELens release"),
        (RELEASE, "blocks.99", "no id 'blocks.99'"),
        (RELEASE, ID, "can't fetch it"),
        ("gpt2-small-hook-z-kk", "blocks.0.hook_z", "no SAE is unpickled"),
        ("pythia-70m-deduped-res-sm", ID, "trained on 'pythia-70m-deduped'"),
    ],
)
def test_a_release_that_cant_be_used_is_refused(gpt2, hub, release, sae_id, message):
    with pytest.raises(InputError, match=message):
        sae_loading.sae_for(read_model_info(str(gpt2)), release, sae_id)


@pytest.mark.parametrize(
    ("release", "model", "other"),
    [
        ("gemma-scope-9b-it-res", "google/gemma-2-9b-it", "google/gemma-2-9b"),
        ("llama_scope_r1_distill", "deepseek-ai/DeepSeek-R1-Distill-Llama-8B", "meta-llama/Llama-3.1-8B"),
    ],
)
def test_where_saelens_names_two_models_the_true_one_is_taken(gpt2, hub, monkeypatch, release, model, other):
    """Its loaders' own configs, around small weights."""
    sae_id = next(iter(sae_loading._releases()[release].saes_map))
    (hub / "config").mkdir(parents=True)
    (hub / "config" / "config.json").write_text('{"d_model": 32, "expansion_factor": 2, "hook_point_in": "x"}')
    monkeypatch.setattr(loaders, "hf_hub_download", lambda *_, **__: hub / "config" / "config.json")
    named = loaders.load_sae_config_from_huggingface(release, sae_id)["metadata"]["model_name"]
    assert named != sae_loading._releases()[release].model
    monkeypatch.setattr("sae_lens.SAE.from_pretrained", lambda *_, **__: dictionary(metadata={"model_name": named}))
    info = read_model_info(str(gpt2))
    assert sae_loading.sae_for(replace(info, name=model), release, sae_id).n_features == 64
    with pytest.raises(InputError, match="It was trained on"):
        sae_loading.sae_for(replace(info, name=other), release, sae_id)


def test_a_mirror_can_be_said_to_be_the_saes_model(tmp_path):
    mirror = named_tiny("gpt2")
    folder = saved(tmp_path, dictionary(metadata={"model_name": "owner/model"}))
    mirror.config.name_or_path = "unsloth/model"
    for wrong in (None, "owner/other"):
        with pytest.raises(InputError, match=r"add protocol\.copy_of=owner/model"):
            features(mirror, folder, tmp_path, copy_of=wrong)
    assert (
        "a copy of owner/model"
        in features(mirror, folder, tmp_path, copy_of="owner/model").protocols["features"].method
    )


def reused(result):
    return result.protocols["features"].reused_from is not None


@pytest.mark.slow
def test_resume_sees_a_folders_weights_and_config(tiny_model, tmp_path):
    def again():
        return reused(features(tiny_model, folder, tmp_path, tmp_path / "out", {"resume": True}))

    folder = saved(tmp_path)
    assert [again(), again()] == [False, True]
    saved(tmp_path, dictionary(rotation(seed=1)))
    assert [again(), again()] == [False, True]
    with_config(folder, {"hook_name": "blocks.0.hook_resid_post"})
    assert not again()


@pytest.mark.slow
def test_a_release_brings_its_centring_and_links_and_resume_sees_its_download(gpt2, hub, tmp_path):
    def run(sae_id):
        return features(gpt2, RELEASE, tmp_path, tmp_path / "out", {"resume": True}, sae_id=sae_id)

    def publish(sae_id, seed):
        dictionary(rotation(seed=seed), sae_id, {"model_name": "gpt2-small"}).save_model(hub / sae_id)
        sae_loading._from_release.cache_clear()  # as in a new process

    publish(ID, 0)
    result = run(ID)
    row = result.tables["features.top"].iloc[0]
    assert row["neuronpedia"] == f"https://neuronpedia.org/gpt2-small/1-res-jb/{row['feature']}"
    assert "on the centred activations" in result.protocols["features"].method
    publish(ID, 0)
    assert reused(run(ID))
    publish(ID, 1)
    assert not reused(run(ID))
    publish(OTHER_ID, 1)
    assert not reused(run(OTHER_ID))
