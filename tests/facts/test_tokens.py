"""The tokens of answers and questions."""

import pytest

from circuiteval.core.errors import InputError
from circuiteval.facts.tokens import answer_tokens, question_tokens
from tests import tiny


@pytest.mark.parametrize(("prompt", "spelled"), [("ba ko", " li mu"), ("ba:\n", "li mu"), ('ba "', "li mu")])
def test_an_answer_gets_a_space_where_text_has_one(prompt, spelled):
    words = tiny.tokenizer()
    assert words.decode(*answer_tokens(words, prompt, "li mu")) == spelled


def test_a_chat_template_has_one_bos_and_no_date_of_today():
    words = tiny.tokenizer(bos=True)
    words.hf.chat_template = "{{ bos_token }}{{ strftime_now('%Y') }} {{ messages[0].content }}:"
    assert words.decode(*question_tokens(words, "ba", 4)) == "<|endoftext|>2024 ba:"
    with pytest.raises(InputError, match="max_tokens"):
        question_tokens(words, "ba", tiny.CONTEXT)
