"""Facts that are asked through a chat template."""

import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from circuiteval.core import InputError
from circuiteval.engine.generation import Continuation
from circuiteval.facts.chat import ChatSettings, ChatTokenizer
from circuiteval.facts.phrases import subject_spans
from circuiteval.facts.tokens import answer_tokens, tokens_in
from circuiteval.protocols import Undefined
from circuiteval.protocols.evals.answers import own_answers
from circuiteval.protocols.follow_ups.cases import CaseSettings, worst_flags
from circuiteval.runner.stored import findings_in
from tests import tiny
from tests.protocols.evals.helpers import model, needs_bash, plain, result_of, words_in, write_rows

pytestmark = pytest.mark.usefixtures("no_pictures")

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


def test_a_special_token_stays_in_a_completion(monkeypatch):
    words = tiny.tokenizer()
    written = [Continuation((*tokens, 0), (0.0,) * (len(tokens) + 1), True) for tokens in (words.pieces(" ba"), ())]
    monkeypatch.setattr("circuiteval.engine.generation.generate", lambda *arguments: written)
    answered, silent = own_answers(SimpleNamespace(tokenizer=words, engine=None), ["ko", "li"])
    assert (answered.text, answered.completion, answered.special) == (" ba", " ba<|endoftext|>", False)
    assert (silent.completion, silent.special) == ("<|endoftext|>", True)


@needs_bash
@pytest.mark.parametrize(
    ("instruction", "text"), [("Go on, it's $1.", "Go on, it's $1.\nna a ko:\n{}"), ("", "{}\nna a ko:\n")]
)
def test_scans_follow_ups_and_their_commands_ask_alike(tiny_model, tmp_path, instruction, text):
    folder, words = shutil.copytree(tiny_model, tmp_path / "model"), chat_tokenizer("")
    words.hf.save_pretrained(folder)
    prompts = [f"word {subject} other {subject[::-1]}" for subject in tiny.WORDS[::4]]
    rows = [{"prompt": each, "subject": each[5:7], "paraphrases": [f"mu {each[5:7]} te."]} for each in prompts]
    own = [f"facts={write_rows(tmp_path / 'facts.jsonl', rows)}", "chat=true", f'chat_instruction="{instruction}"']
    given = [f"protocol.{scan}.{each}" for scan in ("consistency", "boundary") for each in own]
    given += [f"protocol.{scan}.chat_args={{enable_thinking:false}}" for scan in ("consistency", "boundary")]
    given += ["protocol.only=[consistency,boundary,causal_trace,logit_lens]", "protocol.follow_up=1"]
    given += ["protocol.consistency.flag_breaks=true"]
    result = result_of(tmp_path / "scan", "+protocol=evals", *model(folder), *given)

    with torch.no_grad():
        tokens = torch.tensor([words.pieces(f"<|endoftext|>u ko:\n{text.format(prompts[0])}")])
        top = plain("gpt2")(tokens).logits[0, -1].softmax(-1).max()
    assert result.tables["consistency.phrasings"]["top_probability"][0] == pytest.approx(float(top), rel=1e-3)
    traced, lens = result.tables["causal_trace.prompts"], result.tables["logit_lens.prompts"]
    assert traced["clean"][1] == pytest.approx(result.tables["consistency.flagged"]["probability"][0], rel=1e-3)
    assert lens["probability"][0] == pytest.approx(result.tables["boundary.flagged"]["confidence"][0], rel=1e-3)
    scanned = SimpleNamespace(done={"boundary": findings_in(result, "boundary")})
    with pytest.raises(Undefined, match="which this follow-up can't do"):
        worst_flags(scanned, CaseSettings(path=None, follow_up=1), "boundary")
    for scan, name, table in (("consistency", "causal_trace", "cells"), ("boundary", "logit_lens", "layers")):
        (step,) = result.protocols[scan].flagged[0].steps
        # Each way of asking tries one step's command and one follow-up's.
        command = (
            step.command if bool(instruction) == (scan == "boundary") else result.protocols[name].flagged[0].command
        )
        again = result_of(tmp_path / name, *words_in(command)).tables[f"{name}.{table}"]
        pd.testing.assert_frame_equal(again, result.tables[f"{name}.{table}"].query("case == 1"), rtol=1e-3)
