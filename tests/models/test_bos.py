"""One rule for BOS, however a checkpoint is named or used; and the tokenizer that is read."""

import pytest
import transformers
from transformer_lens.model_bridge import TransformerBridge
from transformers.integrations.mistral import tokenizer as mistral
from transformers.models.auto import tokenization_auto

from circuiteval import catalogue
from circuiteval.models import read_model_info
from circuiteval.models.model import adopt_model
from tests import tiny
from tests.models.helpers import judged

TURNS = "{% for m in messages %}<|endoftext|>{{ m.role }} {{ m.content }}{% endfor %}"
OPENS_TURNS = TURNS + "{% if add_generation_prompt %}<|endoftext|>assistant{% endif %}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "template", "expected"),
    [
        ("gpt2", None, True),
        ("neox", None, False),
        ("llama", OPENS_TURNS, False),
        ("llama", TURNS + "{% if add_generation_prompt %} assistant{% endif %}", True),  # as in Llama 2
        ("llama", "{{ raise_exception('A system message must come first.') }}", True),
    ],
)
def test_a_folder_a_loaded_model_and_a_bridge_agree(tmp_path, family, template, expected):
    tiny.save_model(tmp_path, family)
    if template:
        (tmp_path / "chat_template.jinja").write_text(template)
    loaded = adopt_model(tiny.hf_model(family), transformers.AutoTokenizer.from_pretrained(tmp_path), None)
    booted = adopt_model(TransformerBridge.boot_transformers(str(tmp_path), device="cpu"), None, None)
    for info in (read_model_info(str(tmp_path)), loaded.info, booted.info):
        assert info.tokenizer.prefix == (0,) * expected
        assert info.with_bos(not expected).tokenizer.prefix == (0,) * (not expected)
    assert read_model_info(str(tmp_path), bos=not expected).tokenizer.bos is not expected


def test_no_built_in_name_has_a_rule_of_its_own():
    assert not any("bos" in catalogue.option("model", name) for name in catalogue.options("model"))


@pytest.mark.slow
def test_a_circuit_gets_no_turn_marker_though_the_template_is_lost():
    words = tiny.hf_tokenizer()
    words.add_special_tokens({"bos_token": "<|im_start|>"})
    assert judged(tiny.hf_model("llama", vocab_size=len(words)), words, engine="hooks").provenance["bos"] is False


def test_mistral_commons_tokenizer_isnt_taken_where_it_is_installed(tmp_path, monkeypatch):
    tiny.save_model(tmp_path, "mistral")
    monkeypatch.setitem(tokenization_auto.TOKENIZER_MAPPING_NAMES, "mistral", "MistralCommonBackend")
    monkeypatch.setattr(mistral, "resolve_mistral_format", lambda *_, **__: (True, "tekken.json"))
    assert read_model_info(str(tmp_path)).tokenizer.spans("ba ko") == [(0, 0), (0, 2), (2, 5)]
