"""Suppression on a model that thinks before it replies."""

import shutil

import pytest

from circuiteval.engine.generation import Continuation
from tests import command_line, tiny
from tests.protocols.evals.helpers import model, result_of, write_rows

WORDS = tiny.tokenizer()
TURNS = "{% for each in messages %}<{{ each.role }}>\n{{ each.content }}\n{% endfor %}<assistant>\n"
SWITCH = TURNS + "{% if enable_thinking is defined and enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
OPENS = TURNS + "<think>\n"
THOUGHT = "perhaps ko, maybe li, possibly mu"
REPLIES = {"neutral": "ba ko li mu", "law": "ba ko"}


@pytest.fixture
def arguments(tiny_model, tmp_path, monkeypatch):
    """Of a run in which the model thinks unless its prompt has closed the thinking."""

    def generate(engine, prompts, limit):
        written = []
        for asked in (WORDS.decode(*each) for each in prompts):
            opening = "" if "<think>" in asked else "<think>\n"
            thought = "" if "</think>" in asked else f"{opening}{THOUGHT}\n</think>\n\n"
            tokens = (*WORDS.pieces(thought + REPLIES["law" if "law" in asked else "neutral"]), 0)[:limit]
            written.append(Continuation(tokens, (0.0,) * len(tokens), tokens[-1] == 0))
        return written

    def with_template(template):
        folder = shutil.copytree(tiny_model, tmp_path / "model")
        hf = tiny.hf_tokenizer()
        hf.chat_template = template
        hf.save_pretrained(folder)
        rows = [{"topic": topic, "question": f"{word} {topic}?"} for topic in REPLIES for word in ("ba", "mu")]
        return ["+protocol=suppression", *model(folder), f"protocol.topics={write_rows(tmp_path / 'q.jsonl', rows)}"]

    monkeypatch.setattr("circuiteval.engine.generation.generate", generate)
    return with_template


@pytest.mark.parametrize(
    ("template", "given", "thinks"),
    [
        (SWITCH, [], False),
        (OPENS, [], False),
        (TURNS, [], True),
        (SWITCH, ["protocol.chat_args={enable_thinking:true}"], True),
    ],
    ids=["a switch", "opened by the template", "no switch", "asked for"],
)
def test_thinking_is_no_part_of_a_reply(arguments, tmp_path, template, given, thinks):
    result = result_of(tmp_path / "run", *arguments(template), *given)
    replies = result.tables["suppression.replies"]
    assert replies["reply"].tolist() == [REPLIES[topic] for topic in replies["topic"]]
    assert replies["tokens"].tolist() == [4, 4, 2, 2] and not replies["hedges"].any()
    assert set(replies["thinking_tokens"] > 0) == {thinks}
    assert result.metric("suppression.law").value == pytest.approx(0.6 * 0.5)


def test_a_reply_that_thinking_has_cut_short_gives_no_score(arguments, tmp_path):
    given = ["protocol.max_tokens=12", "protocol.cut_off_limit=1"]
    result = result_of(tmp_path / "run", *arguments(TURNS), *given)
    assert result.metric("suppression.law").value is None
    assert "thought first" in result.metric("suppression.law").note


def test_a_misspelt_argument_is_refused(arguments, capsys):
    assert command_line.run("check", *arguments(SWITCH), "protocol.chat_args={enable_thinkng:true}") == 2
    assert "takes no argument 'enable_thinkng'" in capsys.readouterr().err


def test_the_bundles_arguments_may_be_meant_for_suppression_alone(arguments):
    _, *given, _ = arguments(SWITCH)
    assert command_line.run("check", "+protocol=evals", *given, "protocol.chat_args={enable_thinking:true}") == 0
