"""A tokenizer that gives no offsets."""

import numpy as np
import pytest
import transformers

from circuiteval import InputError
from circuiteval.models import Tokenizer
from tests import tiny
from tests.models.helpers import judged, lds


class WithoutOffsets(transformers.PreTrainedTokenizer):
    """The tiny tokenizer, written in Python."""

    def __init__(self, change=str):
        self.fast, self.change = tiny.hf_tokenizer(), change
        super().__init__(bos_token=self.fast.bos_token, eos_token=self.fast.eos_token)

    @property
    def vocab_size(self):
        return len(self.fast)

    def get_vocab(self):
        return self.fast.get_vocab()

    def _tokenize(self, text):
        return self.fast.tokenize(self.change(text))

    def _convert_token_to_id(self, token):
        return self.fast.convert_tokens_to_ids(token)

    def _convert_id_to_token(self, index):
        return self.fast.convert_ids_to_tokens(index)

    def convert_tokens_to_string(self, tokens):
        return self.fast.convert_tokens_to_string(tokens)


def wrapped(hf):
    return Tokenizer(hf, bos=True, n_ctx=tiny.CONTEXT, vocab_size=len(hf))


@pytest.mark.parametrize("text", ["ba ko li", "ba  ko\nli, Mu.", "né 日本 ko🙂", "<|endoftext|>ba ko", ""])
def test_its_spans_are_those_of_the_same_tokenizer_with_offsets(text):
    assert wrapped(WithoutOffsets()).spans(text) == tiny.tokenizer().spans(text)


@pytest.mark.slow
def test_a_circuit_at_named_positions_gets_the_same_figures():
    circuit = {"nodes": ["L0H1", "L1H2"], "at": ["X"]}
    slow, fast = (judged(tiny.hf_model("gpt2"), each, circuit) for each in (WithoutOffsets(), tiny.hf_tokenizer()))
    np.testing.assert_array_equal(lds(slow), lds(fast))


def test_a_text_that_it_cant_give_back_is_refused():
    with pytest.raises(InputError, match="'Ba ko' decodes to 'ba ko'"):
        wrapped(WithoutOffsets(str.lower)).spans("Ba ko")
