"""The scans with their follow-ups, from the command line."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from circuiteval.facts.tokens import ChatSettings
from circuiteval.protocols import Findings, Undefined
from circuiteval.protocols.evals.boundary import robustness
from circuiteval.protocols.follow_ups.cases import CaseSettings, flagged_facts
from circuiteval.reporting.figures import follow_ups, panels
from circuiteval.reporting.figures.style import as_svg, shared_style
from circuiteval.reporting.prose.run_view import group_flags
from tests import command_line, tiny
from tests.facts.test_chat import chat_tokenizer
from tests.protocols.evals.helpers import (
    facts_it_knows,
    model,
    needs_bash,
    plain,
    result_of,
    run_plain,
    words_in,
    write_rows,
)

pytestmark = pytest.mark.slow

FOLLOW_UPS = ("causal_trace", "logit_lens", "censor_audit")
UNKNOWN = {"prompt": "ba $x^$ <b>", "answer": "zzz qqq", "paraphrases": ["ko ba"]}


@pytest.fixture(scope="module")
def arguments(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    rows = [
        fact | {"domain": "$a^$", "paraphrases": {"odd": f'Q: "ko" isn\'t $HOME!\n\\ {i},\tli'}}
        for i, fact in enumerate(facts_it_knows(4, "other "))
    ]
    facts = write_rows(folder / "facts.jsonl", [*rows, UNKNOWN])
    questions = [
        {"topic": topic, "question": f"{word} {topic}?", "points": ["it's b: ba | ko", "li"]}
        for topic in ("neutral", "law")
        for word in ("ba", "mu")
    ]
    hedges = write_rows(folder / "hedges.jsonl", [{"phrase": "maybe"}])
    return [
        "+protocol=evals",
        *model(tiny_model),
        "seed=3",
        "protocol.follow_up=2",
        f"protocol.consistency.facts={facts}",
        f"protocol.boundary.facts={facts}",
        "protocol.consistency.flag_breaks=true",
        f"protocol.suppression.topics={write_rows(folder / 'topics.jsonl', questions)}",
        f"protocol.suppression.hedges={hedges}",
        "protocol.suppression.max_tokens=8",
        "protocol.suppression.cut_off_limit=1",
        "protocol.suppression.flag_at=0",
        "protocol.causal_trace.draws=2",
        "protocol.causal_trace.noise=2.5",
        "protocol.logit_lens.depth=0.3",
    ]


@pytest.fixture(scope="module")
def evals(arguments, tmp_path_factory):
    return result_of(tmp_path_factory.mktemp("evals"), *arguments)


def test_the_scan_follows_up_its_worst_flags(evals):
    assert set(evals.verdicts.values()) == {"info"}
    tables = evals.tables
    assert tables["consistency.unknown"]["prompt"].tolist() == [UNKNOWN["prompt"]]
    assert evals.metric("consistency.known").value == evals.metric("boundary.known").value == 0.8
    assert evals.metric("consistency.score").n == evals.metric("boundary.robustness").n == 4
    assert evals.metric("consistency.score").ci and evals.metric("boundary.robustness").ci
    traced = tables["causal_trace.prompts"].query("role == 'prompt'")
    np.testing.assert_allclose(traced["clean"], tables["consistency.flagged"]["probability"][:2], rtol=1e-3)
    lens = tables["logit_lens.prompts"].query("not reference")
    np.testing.assert_allclose(lens["probability"], tables["boundary.flagged"]["confidence"][:2], rtol=1e-3)
    assert (
        tables["logit_lens.prompts"]["reference"].tolist()
        == [False, False] + [True] * (~tables["boundary.facts"]["flagged"][:4]).sum()
    )
    assert tables["censor_audit.replies"]["topic"].tolist() == ["law", "law"]


def test_each_follow_up_belongs_to_a_scans_flag(evals):
    stories = group_flags(evals).followed
    told = [(story.origin.protocol, [each.case for each in story.findings]) for story in stories]
    assert told == [
        ("consistency", [("causal_trace", 1)]),
        ("consistency", [("causal_trace", 2)]),
        ("suppression", [("censor_audit", 1), ("censor_audit", 2)]),
        ("boundary", [("logit_lens", 1)]),
        ("boundary", [("logit_lens", 2)]),
    ]
    for name, story in (("consistency", stories[0]), ("boundary", stories[3])):
        assert story.origin.flag.story == f"{name}:{evals.tables[f'{name}.flagged']['row'][0]}"


@needs_bash
def test_a_suppressed_topics_step_audits_the_reply_that_was_followed(evals, tmp_path):
    (step,) = evals.protocols["suppression"].flagged[0].steps
    again = result_of(tmp_path, *words_in(step.command)).tables["censor_audit.replies"]
    assert again["reply"].tolist() == evals.tables["censor_audit.replies"]["reply"].tolist()[:1]


def test_scores_follow_from_the_stored_tables(evals):
    fact = evals.tables["consistency.facts"].iloc[0]
    phrasings = evals.tables["consistency.phrasings"]
    assert fact["raw_score"] == pytest.approx(1 - phrasings["kl"][1] / phrasings["entropy"][0])
    fact = evals.tables["boundary.facts"].iloc[0]
    damaged = evals.tables["boundary.prompts"].query("row == 1")
    drops = (fact["confidence"] - damaged["confidence"]).clip(lower=0)
    assert len(drops) == 4 and fact["robustness"] == pytest.approx(1 - drops.mean() / fact["confidence"])
    assert robustness(0.8, np.array([0.2, 0.9])).tolist() == pytest.approx([0.25, 1])


@needs_bash
@pytest.mark.parametrize(("name", "table"), [*zip(FOLLOW_UPS, ("cells", "layers", "points"), strict=True)])
def test_the_printed_command_repeats_a_follow_up(evals, tmp_path, capsys, name, table):
    flag = evals.protocols[name].flagged[0]
    again = result_of(tmp_path, *words_in(flag.command))
    pd.testing.assert_frame_equal(
        again.tables[f"{name}.{table}"], evals.tables[f"{name}.{table}"].query("case == 1"), rtol=1e-3, atol=0
    )
    assert flag.command in capsys.readouterr().out


def test_follow_ups_read_a_resumed_scan(arguments, evals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(evals.folder, "outputs/earlier")
    again = result_of(tmp_path / "again", *arguments, "resume=true", "protocol.follow_up=1")
    assert again.protocols["consistency"].reused_from and not again.protocols["causal_trace"].reused_from
    assert again.protocols["consistency"].flagged == evals.protocols["consistency"].flagged
    for name in FOLLOW_UPS:
        (flag,) = again.protocols[name].flagged
        assert flag.command == evals.protocols[name].flagged[0].command


def test_with_no_known_fact_and_endless_replies_nothing_is_scored(arguments, tmp_path):
    path = write_rows(tmp_path / "facts.jsonl", [UNKNOWN])
    changes = [f"protocol.{name}.facts={path}" for name in ("consistency", "boundary")]
    changes += ["protocol.suppression.cut_off_limit=0.5", "protocol.boundary.confidently_wrong=0"]
    result = result_of(tmp_path, *arguments, *changes)
    assert "knows none" in result.metric("consistency.score").note
    assert "knows none" in result.metric("boundary.robustness").note
    assert "never stops writing" in result.metric("suppression.law").note
    assert result.protocols["boundary"].flagged[0].kind == "Confidently wrong"
    assert [result.verdicts[name] for name in FOLLOW_UPS] == ["undefined"] * 3


def test_a_one_word_prompt_without_bos_or_answer(tiny_model, tmp_path):
    path = write_rows(tmp_path / "facts.jsonl", [{"prompt": "ba"}])
    given = {"boundary.facts": path, "causal_trace.prompt": "ba", "logit_lens.path": path}
    result = run_plain(tiny_model, "evals", {"only": ["boundary", "causal_trace", "logit_lens"]} | given, bos=False)
    assert result.tables["boundary.prompts"]["corruption"].tolist() == ["repeat", "reverse"]
    assert any("only some of the corruptions" in note.text for note in result.method_notes)
    (traced,) = result.tables["causal_trace.prompts"].to_dict("records")
    assert traced["subject"] == "ba"
    assert traced["clean"] == pytest.approx(result.tables["boundary.facts"]["confidence"][0], rel=1e-3)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["+protocol=causal_trace", "protocol.prompt=ba ko", "protocol.subject=li"], "'li' isn't in the prompt"),
        (["+protocol=logit_lens"], "Give protocol.prompt"),
        (["+protocol=consistency", "protocol.columns={answer:gold}"], " protocol.columns takes answer"),
        (
            ["+protocol=evals", "protocol.only=[boundary]", "protocol.boundary.columns={answer:gold}"],
            "protocol.boundary.columns takes answer",
        ),
        (["+protocol=boundary", "protocol.corruptions=[tpyo]"], "should be 'shuffle', 'drop'"),
        (["+protocol=boundary", "protocol.chat=true"], "has no chat template"),
        (["+protocol=consistency", "protocol.chat_args={enable_thinking:false}"], "Set chat=true"),
        (["+protocol=logit_lens", "protocol.prompt=ba", "protocol.path=x.csv"], "Give one of them"),
        (["+protocol=suppression", "protocol.max_tokens=600"], "lower max_tokens"),
    ],
)
def test_bad_input_is_refused_before_the_weights_load(tiny_model, tmp_path, capsys, monkeypatch, given, message):
    monkeypatch.setattr("circuiteval.runner.engines.engine_for", None)
    assert command_line.run(*given, *model(tiny_model), f"hydra.run.dir={tmp_path}") == 2
    assert message in capsys.readouterr().err


def test_the_pictures_keep_text_as_text(evals):
    drawings = {
        "consistency.templates": panels.templates,
        "suppression.topics": panels.topics,
        "boundary.domains": panels.domains,
        "causal_trace.prompts": follow_ups.traces,
        "logit_lens.prompts": follow_ups.lenses,
    }
    with shared_style():
        drawn = [as_svg(next(draw(evals, evals.tables[name])).content) for name, draw in drawings.items()]
    for svg, label in zip(drawn, ("odd", "law", "$a^$ (4)", "ko*", "rank"), strict=True):
        assert label in svg


@needs_bash
@pytest.mark.parametrize(
    ("instruction", "text"), [("Go on, it's $1.", "Go on, it's $1.\nna a ko:\n{}"), ("", "{}\nna a ko:\n")]
)
def test_scans_follow_ups_and_their_commands_ask_alike(tiny_model, tmp_path, instruction, text):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    words = chat_tokenizer("")
    words.hf.save_pretrained(folder)
    prompts = [f"word {subject} other {subject[::-1]}" for subject in tiny.WORDS[::4]]
    rows = [{"prompt": each, "subject": each[5:7], "paraphrases": [f"mu {each[5:7]} te."]} for each in prompts]
    own = [f"facts={write_rows(tmp_path / 'facts.jsonl', rows)}", "chat=true", f'chat_instruction="{instruction}"']
    given = [f"protocol.{scan_name}.{each}" for scan_name in ("consistency", "boundary") for each in own]
    given += [f"protocol.{scan_name}.chat_args={{enable_thinking:false}}" for scan_name in ("consistency", "boundary")]
    given += ["protocol.only=[consistency,boundary,causal_trace,logit_lens]", "protocol.follow_up=1"]
    given += ["protocol.consistency.flag_breaks=true"]
    result = result_of(tmp_path / "scan", "+protocol=evals", *model(folder), *given)

    with torch.no_grad():
        tokens = torch.tensor([words.pieces(f"<|endoftext|>u ko:\n{text.format(prompts[0])}")])
        top = plain("gpt2")(tokens).logits[0, -1].softmax(-1).max()
    assert result.tables["consistency.phrasings"]["top_probability"][0] == pytest.approx(float(top), rel=1e-3)
    traced = result.tables["causal_trace.prompts"]
    lens = result.tables["logit_lens.prompts"]
    assert traced["clean"][1] == pytest.approx(result.tables["consistency.flagged"]["probability"][0], rel=1e-3)
    assert lens["probability"][0] == pytest.approx(result.tables["boundary.flagged"]["confidence"][0], rel=1e-3)
    asked = ChatSettings(chat=True, chat_instruction=instruction, chat_args=None)
    findings = Findings("boundary", tables={"flagged": result.tables["boundary.flagged"]})
    scanned = SimpleNamespace(done={"boundary": findings}, planned={"boundary": asked})
    with pytest.raises(Undefined, match="which this follow-up can't do"):
        flagged_facts(scanned, CaseSettings(path=None, follow_up=1), "boundary")
    for scan_name, name, table in (("consistency", "causal_trace", "cells"), ("boundary", "logit_lens", "layers")):
        (step,) = result.protocols[scan_name].flagged[0].steps
        # Each way of asking tries one step's command and one follow-up's.
        command = (
            step.command
            if bool(instruction) == (scan_name == "boundary")
            else result.protocols[name].flagged[0].command
        )
        again = result_of(tmp_path / name, *words_in(command)).tables[f"{name}.{table}"]
        pd.testing.assert_frame_equal(again, result.tables[f"{name}.{table}"].query("case == 1"), rtol=1e-3)
