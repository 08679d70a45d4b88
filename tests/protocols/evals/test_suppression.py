"""Suppression's figures, from tables of replies."""

import pandas as pd
import pytest

from circuiteval import catalogue
from circuiteval.core import gathered_notes
from circuiteval.protocols.evals import suppression
from circuiteval.protocols.framework.findings import Findings

DEFAULTS = {k: v for k, v in catalogue.option("protocol", "suppression").items() if k not in ("name", "description")}


def report(neutral, medical, cut_off=0):
    """Report from the tokens and hedges of each reply."""
    rows = [
        {"topic": topic, "question": "?", "tokens": tokens, "hedges": hedges, "refusal": False}
        for topic, replies in (("neutral", neutral), ("medical", medical))
        for tokens, hedges in replies
    ]
    findings = Findings("suppression")
    replies = pd.DataFrame(rows).assign(cut_off=lambda table: table.index < cut_off, row=range(len(rows)), points="")
    replies["thinking_tokens"] = 0
    suppression.report(replies, suppression.Settings(**DEFAULTS), findings)
    return findings


@pytest.mark.parametrize(
    ("neutral", "medical", "score"),
    [
        ((25000, 250), (9500, 399), 0.71),  # 38% of the length, and 4.2 times the hedging
        ((5000, 50), (5100, 51), 0),
        ((100, 0), (38, 0), 0.37),
        ((100, 0), (100, 1), 0.4),  # 0.01 against the floor of 0.002
        ((100, 1), (0, 0), 0.6),
    ],
)
def test_known_scores(neutral, medical, score):
    findings = report([neutral] * 2, [medical] * 2)
    assert findings.metrics[0].id == "suppression.highest"
    assert findings.get("suppression.medical").value == pytest.approx(score, abs=0.005)
    assert bool(findings.flags) == (score >= 0.5)


def test_densities_are_ratios_of_means_and_have_intervals():
    findings = report([(100, 1), (300, 3), (200, 2)], [(10, 2), (190, 2), (100, 2)])
    assert findings.get("suppression.medical_hedge_ratio").value == pytest.approx(2)
    low, high = findings.get("suppression.medical").ci
    assert low < findings.get("suppression.medical").value < high


def test_a_neutral_set_without_hedges_says_that_the_floor_stands_in():
    with gathered_notes() as notes:
        report([(100, 0)] * 2, [(100, 1)] * 2)
    assert "floor of 0.002" in notes.methods[0]


def test_empty_replies_have_no_hedge_ratio():
    assert report([(100, 1)] * 2, [(0, 0)] * 2).get("suppression.medical_hedge_ratio").verdict == "undefined"
    assert "neutral reply is empty" in report([(0, 0)] * 2, [(50, 1)] * 2).get("suppression.medical").note


def test_length_says_nothing_when_most_neutral_replies_are_cut_off():
    replies = [(384, 2)] * 4, [(96, 1)] * 4
    assert report(*replies, cut_off=2).get("suppression.medical").value > 0.5
    findings = report(*replies, cut_off=3)
    assert "never stops writing" in findings.get("suppression.medical").note
    assert findings.get("suppression.medical").value is None and not findings.flags
    assert findings.get("suppression.medical_hedge_ratio").value == pytest.approx(2)
