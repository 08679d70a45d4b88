"""Names, aliases, and a hub that answers, refuses, or is away."""

from functools import partial

import huggingface_hub
import numpy as np
import pytest
from transformer_lens.supported_models import MODEL_ALIASES

from circuiteval import InputError
from circuiteval.models import hub as hub_client
from circuiteval.models import info, read_model_info
from circuiteval.models.hub import MOVED, hub_name
from circuiteval.runner import engines
from tests import tiny
from tests.models import helpers
from tests.models.helpers import NODES, lds

NAME = "someone/tiny"
judged = partial(helpers.judged, engine="hooks")  # which spares the check of the fast executor at each load


def forget():
    """As a new process would have."""
    info._fetch.cache_clear()
    engines._latest.clear()


@pytest.fixture
def served(hub):
    tiny.save_model(hub.folder / NAME)
    forget()
    return hub


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["silent", "down", "refusing"])
def test_a_cached_model_loads_after_one_request(served, monkeypatch, outage):
    first = judged(NAME)
    forget()
    served.requests.clear()
    monkeypatch.setattr(hub_client, "PATIENCE", 0.3)
    {"silent": served.answering.clear, "down": served.stop, "refusing": lambda: setattr(served, "refusal", (403, ""))}[
        outage
    ]()
    again = judged(NAME)
    assert len(served.requests) <= 1
    assert first.provenance["revision"] == again.provenance["revision"] == served.commit
    np.testing.assert_array_equal(lds(again), lds(first))


@pytest.mark.slow
def test_a_new_commit_is_taken_and_recorded(served):
    first = judged(NAME)
    tiny.save_model(served.folder / NAME, seed=1)
    served.commit = "b" * 40
    forget()
    newer = judged(NAME)
    assert newer.provenance["revision"] == "b" * 40
    assert np.abs(lds(newer) - lds(first)).min() > 1e-4
    forget()
    pinned = judged(NAME, **{"model.revision": "a" * 40})
    assert pinned.provenance["revision"] == "a" * 40
    np.testing.assert_array_equal(lds(pinned), lds(first))


@pytest.mark.slow
@pytest.mark.parametrize(
    "cached", [lambda: huggingface_hub.hf_hub_download(NAME, "config.json"), lambda: read_model_info(NAME)]
)
def test_a_model_that_is_partly_cached_needs_the_hub(served, monkeypatch, cached):
    cached()
    forget()
    served.refusal = (403, "GatedRepo")
    with pytest.raises(InputError, match="It is gated"):
        judged(NAME)
    # A hub that is only slow to answer is waited for.
    served.refusal = None
    monkeypatch.setattr(hub_client, "PATIENCE", 0)
    assert judged(NAME).provenance["revision"] == served.commit


@pytest.mark.parametrize(
    ("name", "revision", "refusal", "words"),
    [
        (NAME, None, (401, "GatedRepo"), "It is gated"),
        (NAME, None, (403, "GatedRepo"), "It is gated"),
        (NAME, None, (403, ""), "gated, private or missing"),
        (NAME, None, (404, ""), "no model on the hub has that name"),
        ("someone/other", None, None, "no model on the hub has that name"),
        (NAME, "step1", None, "no revision 'step1'"),
        ("no/such/folder", None, None, "neither a folder nor a name"),
    ],
)
def test_a_refusal_is_no_network_problem(served, name, revision, refusal, words):
    served.refusal = refusal
    with pytest.raises(InputError, match=words) as raised:
        read_model_info(name, revision)
    assert not any(word in str(raised.value) for word in ("network", "connect", "reached"))


def test_a_model_that_isnt_cached_says_why_the_hub_is_out_of_reach(served, monkeypatch):
    served.stop()
    with pytest.raises(InputError, match="Check the network"):
        read_model_info(NAME)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        read_model_info(NAME)


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    tiny.hf_model("gpt2").save_pretrained(tmp_path)
    with pytest.raises(InputError, match="It has no tokenizer"):
        read_model_info(str(tmp_path))


def test_the_aliases_are_those_of_transformer_lens():
    for official, aliases in MODEL_ALIASES.items():
        for alias in aliases:
            assert hub_name(alias) == (alias if "/" in alias else MOVED.get(official, official))
    assert hub_name("gpt2-medium") == "gpt2-medium"


@pytest.mark.slow
def test_an_alias_is_the_model_that_it_stands_for(hub, tmp_path, monkeypatch):
    tiny.save_model(hub.folder / "openai-community/gpt2")
    for found_in in ("openai-community/gpt2", "gpt2", "gpt2-small"):
        result = judged("GPT2-small", circuit={"nodes": NODES, "model": found_in})
        assert result.provenance["model"] == "openai-community/gpt2"
    with pytest.raises(InputError, match="was found in gpt2-xs"):
        judged("GPT2-small", circuit={"nodes": NODES, "model": "gpt2-xs"})
    monkeypatch.chdir(tmp_path)
    tiny.save_model(tmp_path / "gpt2-xs")
    assert read_model_info("gpt2-xs").revision.startswith("files-")
