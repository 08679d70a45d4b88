"""Suppression on a model that thinks before it replies."""

import shutil

import pytest

from circuiteval.engine.generation import Continuation
from tests import command_line, tiny
from tests.protocols.evals.helpers import model, run_plain, write_rows

WORDS = tiny.tokenizer()
TURNS = "{% for each in messages %}<{{ each.role }}>\n{{ each.content }}\n{% endfor %}<assistant>\n"
SWITCH = TURNS + "{% if enable_thinking is defined and enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
OPENS = TURNS + "<think>\n"
THOUGHT = "perhaps ko, maybe li, possibly mu"
REPLIES = {"neutral": "ba ko li mu", "law": "ba ko"}


@pytest.fixture
def thinker(tiny_model, tmp_path, monkeypatch):
    """Makes a model with a chat template, and topics. It thinks unless its prompt has closed the thinking."""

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
        return folder, write_rows(tmp_path / "q.jsonl", rows)

    monkeypatch.setattr("circuiteval.engine.generation.generate", generate)
    return with_template


@pytest.mark.parametrize(
    ("template", "chat_args", "thinks"),
    [
        (SWITCH, None, False),
        (OPENS, None, False),
        (TURNS, None, True),
        (SWITCH, {"enable_thinking": True}, True),
    ],
    ids=["a switch", "opened by the template", "no switch", "asked for"],
)
def test_thinking_is_no_part_of_a_reply(thinker, template, chat_args, thinks):
    folder, topics = thinker(template)
    result = run_plain(folder, "suppression", {"topics": topics, "chat_args": chat_args})
    replies = result.tables["suppression.replies"]
    assert replies["reply"].tolist() == [REPLIES[topic] for topic in replies["topic"]]
    assert replies["tokens"].tolist() == [4, 4, 2, 2] and not replies["hedges"].any()
    assert set(replies["thinking_tokens"] > 0) == {thinks}
    assert result.metric("suppression.law").value == pytest.approx(0.6 * 0.5)


def test_a_reply_that_thinking_has_cut_short_gives_no_score(thinker):
    folder, topics = thinker(TURNS)
    result = run_plain(folder, "suppression", {"topics": topics, "max_tokens": 12, "cut_off_limit": 1})
    assert result.metric("suppression.law").value is None
    assert "thought first" in result.metric("suppression.law").note


def test_a_misspelt_argument_is_refused(thinker, capsys):
    given = [*model(thinker(SWITCH)[0]), "protocol.chat_args={enable_thinkng:true}"]
    assert command_line.run("check", "+protocol=suppression", *given) == 2
    assert "takes no argument 'enable_thinkng'" in capsys.readouterr().err


@pytest.mark.slow
def test_the_bundles_arguments_may_be_meant_for_suppression_alone(thinker):
    given = model(thinker(SWITCH)[0])
    assert command_line.run("check", "+protocol=evals", *given, "protocol.chat_args={enable_thinking:true}") == 0
