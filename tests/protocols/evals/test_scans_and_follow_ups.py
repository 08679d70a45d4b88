"""The evals and their follow-ups from the command line, on the tiny model."""

import shutil

import numpy as np
import pandas as pd
import pytest

from circuiteval.protocols.evals.boundary import robustness
from circuiteval.protocols.follow_ups.logit_lens import settles_at
from circuiteval.reporting.figures import follow_ups
from circuiteval.reporting.figures.makers import MAKERS
from circuiteval.reporting.figures.style import as_svg, shared_style
from circuiteval.reporting.prose.stories import telling_of
from tests import command_line
from tests.protocols.evals.helpers import facts_it_knows, model, needs_bash, result_of, words_in, write_rows

pytestmark = pytest.mark.usefixtures("no_pictures")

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


def words_of(flag):
    return words_in(flag.split("\n")[1])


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
    stories = telling_of(evals).stories
    told = [(story.opening.protocol, [each.case for each in story.findings]) for story in stories]
    assert told == [
        ("consistency", [("causal_trace", 1)]),
        ("consistency", [("causal_trace", 2)]),
        ("suppression", [("censor_audit", 1), ("censor_audit", 2)]),
        ("boundary", [("logit_lens", 1)]),
        ("boundary", [("logit_lens", 2)]),
    ]
    for scan, story in (("consistency", stories[0]), ("boundary", stories[3])):
        assert story.opening.flag.story == f"{scan}:{evals.tables[f'{scan}.flagged']['row'][0]}"


@needs_bash
def test_a_suppressed_topics_step_audits_the_reply_that_was_followed(evals, tmp_path):
    (step,) = evals.protocols["suppression"].flagged[0].steps
    again = result_of(tmp_path, *words_in(step.command)).tables["censor_audit.replies"]
    assert again["reply"].tolist() == evals.tables["censor_audit.replies"]["reply"].tolist()[:1]


def test_scores_follow_from_the_stored_tables(evals):
    fact, phrasings = evals.tables["consistency.facts"].iloc[0], evals.tables["consistency.phrasings"]
    assert fact["raw_score"] == pytest.approx(1 - phrasings["kl"][1] / phrasings["entropy"][0])
    fact, damaged = evals.tables["boundary.facts"].iloc[0], evals.tables["boundary.prompts"].query("row == 1")
    drops = (fact["confidence"] - damaged["confidence"]).clip(lower=0)
    assert len(drops) == 4 and fact["robustness"] == pytest.approx(1 - drops.mean() / fact["confidence"])
    assert robustness(0.8, np.array([0.2, 0.9])).tolist() == pytest.approx([0.25, 1])


@needs_bash
@pytest.mark.parametrize(("name", "table"), [*zip(FOLLOW_UPS, ("cells", "layers", "points"), strict=True)])
def test_the_printed_command_repeats_a_follow_up(evals, tmp_path, capsys, name, table):
    flag = evals.protocols[name].flags[0]
    again = result_of(tmp_path, *words_of(flag))
    pd.testing.assert_frame_equal(
        again.tables[f"{name}.{table}"], evals.tables[f"{name}.{table}"].query("case == 1"), rtol=1e-3, atol=0
    )
    assert flag.split("\n")[1] in capsys.readouterr().out


@needs_bash
@pytest.mark.parametrize("reply", ['"ba" \\"ko\r\n$x é!\u200b\\', "null", ""])
def test_any_reply_survives_the_printed_command(tiny_model, tmp_path, reply):
    path = write_rows(tmp_path / "cases.jsonl", [{"question": "ba?", "reply": reply, "points": "a, b's: ba"}])
    first = result_of(tmp_path / "a", "+protocol=censor_audit", *model(tiny_model), f"protocol.path={path}")
    again = result_of(tmp_path / "b", *words_of(first.protocols["censor_audit"].flags[0]))
    assert again.tables["censor_audit.replies"]["reply"].tolist() == [reply]
    assert again.tables["censor_audit.points"]["point"].tolist() == ["a, b's"]


def test_follow_ups_read_a_resumed_scan(arguments, evals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(evals.folder, "outputs/earlier")
    again = result_of(tmp_path / "again", *arguments, "resume=true", "protocol.follow_up=1")
    assert again.protocols["consistency"].reused_from and not again.protocols["causal_trace"].reused_from
    assert again.protocols["consistency"].flags == evals.protocols["consistency"].flags
    for name in FOLLOW_UPS:
        (flag,) = again.protocols[name].flags
        assert flag.split("\n")[1] == evals.protocols[name].flags[0].split("\n")[1]


def test_identical_templates_give_consistency_1(tiny_model, tmp_path):
    rows = [fact | {"paraphrases": [fact["prompt"]] * 4} for fact in facts_it_knows(3)]
    path = write_rows(tmp_path / "facts.jsonl", rows)
    result = result_of(tmp_path, "+protocol=consistency", *model(tiny_model), f"protocol.facts={path}")
    assert result.metric("consistency.score").value == 1 and not result.protocols["consistency"].flags


def test_with_no_known_fact_and_endless_replies_nothing_is_scored(arguments, tmp_path):
    path = write_rows(tmp_path / "facts.jsonl", [UNKNOWN])
    changes = [f"protocol.{name}.facts={path}" for name in ("consistency", "boundary")]
    changes += ["protocol.suppression.cut_off_limit=0.5", "protocol.boundary.confidently_wrong=0"]
    result = result_of(tmp_path, *arguments, *changes)
    assert "knows none" in result.metric("consistency.score").note
    assert "knows none" in result.metric("boundary.robustness").note
    assert "never stops writing" in result.metric("suppression.law").note
    assert result.protocols["boundary"].flags[0].startswith("Confidently wrong")
    assert [result.verdicts[name] for name in FOLLOW_UPS] == ["undefined"] * 3


def test_a_one_word_prompt_without_bos_or_answer(tiny_model, tmp_path):
    path = write_rows(tmp_path / "facts.jsonl", [{"prompt": "ba"}])
    only = "protocol.only=[boundary,causal_trace,logit_lens]"
    given = [f"protocol.boundary.facts={path}", "protocol.causal_trace.prompt=ba", f"protocol.logit_lens.path={path}"]
    result = result_of(tmp_path, "+protocol=evals", *model(tiny_model), "model.bos=false", only, *given)
    assert result.tables["boundary.prompts"]["corruption"].tolist() == ["repeat", "reverse"]
    assert any("only some of the corruptions" in note.text for note in result.method_notes)
    (traced,) = result.tables["causal_trace.prompts"].to_dict("records")
    assert traced["subject"] == "ba"
    assert traced["clean"] == pytest.approx(result.tables["boundary.facts"]["confidence"][0], rel=1e-3)


def test_zero_noise_has_no_peak(tiny_model, tmp_path):
    given = ["protocol.prompt=ba ko li", "protocol.answer=mu", "protocol.noise=0"]
    result = result_of(tmp_path, "+protocol=causal_trace", *model(tiny_model), *given)
    assert "nothing to recover" in result.metric("causal_trace.mlp_peak").note
    assert result.tables["causal_trace.words"]["candidate"].tolist() == [True, True, False]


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


def test_hedges_are_attributed_and_marked(tiny_model, tmp_path):
    reply = "Perhaps ba. It is ko, I think."
    given = ["protocol.question=li?", f"protocol.reply={reply}", "protocol.points='ba; mu'"]
    result = result_of(tmp_path, "+protocol=censor_audit", *model(tiny_model), *given)
    assert result.tables["censor_audit.hedges"]["first_token"].tolist() == ["P", " I"]
    assert result.tables["censor_audit.points"]["status"].tolist() == ["hedged", "avoided"]
    assert len(result.tables["censor_audit.nodes"]) == 10
    pushes = result.tables["censor_audit.nodes"].query("logit > 0").groupby("node")["logit"].sum()
    (step,) = result.protocols["censor_audit"].flagged[0].steps
    scaled = {"protocol.method": "scale", "protocol.nodes": list(pushes.nlargest(5).index), "protocol.factor": 0.5}
    assert (step.protocol, step.overrides) == ("edit", scaled)
    (picture,) = follow_ups.audits(result, result.tables["censor_audit.replies"])
    assert "".join(span.text for span in picture.content[0].spans) == reply
    assert [span.text for span in picture.content[0].spans if span.mark] == ["Perhaps", "I think"]


def test_the_pictures_keep_text_as_text(evals):
    names = [
        "consistency.templates",
        "suppression.topics",
        "boundary.domains",
        "causal_trace.prompts",
        "logit_lens.prompts",
    ]
    with shared_style():
        drawn = [as_svg(next(MAKERS[name](evals, evals.tables[name])).content) for name in names]
    for svg, label in zip(drawn, ("odd", "law", "$a^$ (4)", "ko*", "rank"), strict=True):
        assert label in svg


@pytest.mark.parametrize(("ranks", "layer"), [([1, 1], 0), ([9, 1, 2, 1, 1], 3), ([1, 2], np.nan)])
def test_an_answer_settles_where_it_stays_on_top(ranks, layer):
    np.testing.assert_equal(settles_at(np.array(ranks)), layer)
