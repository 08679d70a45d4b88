"""Putting prompts into a chat template."""

import pytest

from circuiteval.core import InputError
from circuiteval.facts.phrases import subject_spans
from circuiteval.facts.tokens import ChatSettings, ChatTokenizer, answer_tokens, tokens_in
from tests import tiny

TEMPLATE = (
    "{{ bos_token }}{% for each in messages %}{{ each.role[0] }} ko:GAP{{ each.content | trim }}\n{% endfor %}"
    "{% if add_generation_prompt %}{{ 'na ' if enable_thinking is false }}a ko:GAP{% endif %}"
)


def chat_tokenizer(instruction, gap="\n", arguments=None):
    words = tiny.tokenizer()
    words.hf.chat_template = TEMPLATE.replace("GAP", gap)
    return ChatTokenizer(words, ChatSettings(chat=True, chat_instruction=instruction, chat_args=arguments))


@pytest.mark.parametrize(
    ("instruction", "gap", "prompt", "answer"),
    [
        ("Go on.", "\n", "u ko:\nGo on.\na ko:\nba ko li", " mu"),
        ("Go on.", " ", "u ko: Go on.\na ko: ba ko li", " mu"),
        ("", "\n", "u ko:\nba ko li\na ko:\n", "mu"),
        (None, " ", "u ko: ba ko li\na ko:", " mu"),
    ],
)
def test_a_prompt_opens_the_reply_or_is_the_users_turn(instruction, gap, prompt, answer):
    words = chat_tokenizer(instruction, gap)
    tokens = words.encode("ba ko li")
    assert words.decode(*tokens) == f"<|endoftext|>{prompt}".replace("\na ko:", "\nna a ko:")  # without thinking
    assert words.decode(*answer_tokens(words, "ba ko li", "mu")) == answer
    (subject,) = tokens_in(words, "ba ko li", subject_spans("ba ko li", "ko"))
    assert words.decode(*tokens[subject : subject + 2]) == " ko li"


@pytest.mark.parametrize("name", ["enable_thinkng", "messages"])
def test_an_argument_that_the_template_doesnt_take_is_refused(name):
    with pytest.raises(InputError, match=f"takes no argument '{name}'"):
        chat_tokenizer("", arguments={name: False})
