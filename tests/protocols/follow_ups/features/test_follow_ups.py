"""`features` in the bundle of evals, and its pictures."""

import shlex
from dataclasses import replace

import pandas as pd
import pytest

from circuiteval import InputError
from circuiteval.protocols.follow_ups import censor_audit
from circuiteval.protocols.framework.registry import defaults_of, protocols
from circuiteval.reporting.figures.follow_ups import features as pictures_of
from circuiteval.reporting.figures.style import as_svg, shared_style
from circuiteval.runner.selection import select
from tests.protocols.evals.helpers import facts_it_knows, model, result_of, write_rows
from tests.protocols.follow_ups.features.helpers import SENTENCES, dictionary, features, saved

pytestmark = pytest.mark.slow

REPLIES = [{"question": "ba?", "reply": "te du"}, {"question": "ko <b>?", "reply": "te $x^$ maybe du"}]


@pytest.fixture(scope="module")
def evals(tiny_model, tmp_path_factory):
    def audit_with_stories(context, settings, findings):
        censor_audit.run(context, settings, findings)
        findings.flags[:] = [replace(flag, story=f"reply {i}") for i, flag in enumerate(findings.flags, 1)]

    folder = tmp_path_factory.mktemp("features")
    known = facts_it_knows(4, "other ")
    rows = [fact | {"paraphrases": [f"du {word}"]} for word, fact in zip("abcd", known, strict=True)]
    facts = write_rows(folder / "facts.jsonl", rows)
    (folder / "corpus.txt").write_text("\n".join(f"{text} <i>" for text in SENTENCES))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(protocols(), "censor_audit", replace(censor_audit.PROTOCOL, run=audit_with_stories))
        return result_of(
            folder / "out",
            "+protocol=evals",
            *model(tiny_model),
            "protocol.only=[consistency,boundary,censor_audit,features]",
            "protocol.follow_up=2",
            f"protocol.sae={saved(folder, dictionary(metadata={'neuronpedia_id': 'tiny/1-res'}))}",
            f"protocol.features.corpus={folder / 'corpus.txt'}",
            f"protocol.consistency.facts={facts}",
            f"protocol.boundary.facts={facts}",
            f"protocol.censor_audit.path={write_rows(folder / 'replies.jsonl', REPLIES)}",
            f"protocol.censor_audit.hedges={write_rows(folder / 'hedges.jsonl', [{'phrase': 'maybe'}])}",
        )


def test_the_bundle_has_features_only_with_an_sae():
    def names(**shared):
        return [each.name for each in select(defaults_of("evals") | shared)]

    assert "features" not in names()
    assert names(sae="folder") == names(sae_id="id") == [*names(), "features"]


def test_it_needs_an_sae(tiny_model, tmp_path):
    with pytest.raises(InputError, match="There is no SAE"):
        features(tiny_model, None, tmp_path)


def test_each_flag_is_followed_under_its_own_story(evals):
    broken, brittle = (evals.tables[f"{scan}.flagged"].head(2) for scan in ("consistency", "boundary"))
    flags = evals.protocols["features"].flagged
    cases = evals.tables["features.cases"]
    stories = [*(f"consistency:{row}" for row in broken["row"]), *(f"boundary:{row}" for row in brittle["row"])]
    assert [(flag.case, flag.story) for flag in flags] == list(enumerate([*stories, "reply 2"], 1))
    assert cases.query("role == 'prompt'")["prompt"].tolist() == [*broken["prompt"], *brittle["prompt"]]
    assert cases.query("role == 'anchor'")["prompt"].tolist() == broken["anchor"].tolist()
    assert cases.query("role == 'reply'")["answer"].tolist() == ["maybe"]
    effect = evals.metric("features.effect")
    assert effect.value == pytest.approx(cases.query("role == 'prompt'")["effect"].mean())
    assert effect.n == len(stories) > 2 and effect.ci and evals.metric("features.l0").ci


@pytest.mark.parametrize("index", [1, -1], ids=["a broken paraphrase", "a reply"])
def test_the_printed_command_repeats_a_case(evals, tmp_path, index):
    flag = evals.protocols["features"].flagged[index]
    again = result_of(tmp_path, *shlex.split(flag.command)[3:])
    for name in ("features.cases", "features.top"):
        before = evals.tables[name].query("case == @flag.case").assign(case=1).reset_index(drop=True)
        pd.testing.assert_frame_equal(again.tables[name], before, rtol=1e-3)


def test_each_case_has_a_plot_and_a_passage(evals):
    with shared_style():
        pictures = list(pictures_of(evals, evals.tables["features.cases"]))
        drawn = as_svg(pictures[0].content)
    cases = [flag.case for flag in evals.protocols["features"].flagged]
    assert [picture.case for picture in pictures] == [("features", case) for case in cases for _ in range(2)]
    best = evals.tables["features.top"].query("case == 1 and role == 'prompt'").nlargest(1, "effect").iloc[0]
    assert f"{best['feature']} at " in drawn and "Only under the anchor" in drawn
    passage = pictures[1].content[0]
    sentence = evals.tables["features.examples"].query("feature == @best.feature")["sentence"].iloc[0]
    text = "".join(span.text for span in passage.spans)
    assert passage.heading == f"Feature {best['feature']}"
    assert sentence in text and text.endswith(f"https://neuronpedia.org/tiny/1-res/{best['feature']}")
