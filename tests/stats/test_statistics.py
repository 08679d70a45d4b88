"""Intervals, baselines, random sets and patterns."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy.stats import bootstrap

from circuiteval.results import Metric, Threshold, verdict_of
from circuiteval.results.judge import baseline_of, judge
from circuiteval.results.patterns import PATTERNS, find_patterns
from circuiteval.stats.bootstrap import interval, ratio
from circuiteval.stats.sample import Sample
from tests.engine.helpers import prompt_set


def test_the_interval_of_a_ratio_of_means_agrees_with_scipy():
    rng = np.random.default_rng(0)
    full = rng.normal(3, 2, 200)
    part = 0.8 * full + rng.normal(0, 1, 200)
    ours = interval(lambda resample: ratio(resample.mean(part), resample.mean(full)), 200, 0)
    theirs = bootstrap(
        (part, full), lambda a, b, axis: a.mean(axis) / b.mean(axis), paired=True, method="percentile", rng=0
    )
    assert ours == pytest.approx(tuple(theirs.confidence_interval), abs=0.004)


@pytest.mark.slow
def test_intervals_cover_the_truth_about_95_times_in_100():
    samples = np.random.default_rng(1).normal(size=(300, 60))
    ends = np.array([interval(lambda resample, x=x: resample.mean(x), 60, seed) for seed, x in enumerate(samples)])
    assert 0.91 < np.mean((ends[:, 0] < 0) & (ends[:, 1] > 0)) < 0.98


def test_rows_stay_in_their_stratum_and_one_row_has_no_interval():
    strata = np.arange(10) % 3
    assert interval(lambda resample: resample.mean(strata == 0), Sample.of(10).within(strata), 0) == pytest.approx(
        (0.4, 0.4)
    )
    assert interval(lambda resample: resample.mean(np.ones(1)), 1, 0) is None


def test_unbounded_sets_rank_best_and_undefined_ones_are_dropped():
    random = baseline_of([0.0, 2.0, 4.0, math.inf, math.nan], 3.0, Threshold(low=1), 64)
    assert (random.sets, random.dropped, random.unbounded, random.mean, random.sd) == (4, 1, 1, 2, 2)
    assert (random.p, random.pass_rate) == (3 / 5, 3 / 4)
    assert baseline_of([1.0, 2.0, 3.0], 1.0, Threshold(high=2), 64).p == 2 / 4
    between = baseline_of([1.0, 2.0, 3.0], 1.0, Threshold(1.5, 2.5), 64)
    assert (between.p, between.pass_rate) == (None, 1 / 3)


def test_verdicts_and_borderline():
    gate = Threshold(low=0.8)
    passed, failed = judge(Metric("a", 0.8, (0.7, 0.9)), gate), judge(Metric("b", 0.5, (0.4, 0.6)), gate)
    undefined, info = judge(Metric("c", math.nan), gate), judge(Metric("d", math.nan), None)
    assert (passed.verdict, passed.borderline, failed.verdict, failed.borderline) == ("pass", True, "fail", False)
    assert undefined.value is None
    assert undefined.note
    cases = [[passed, info], [passed, undefined], [undefined, failed], [judge(Metric("e", 1), None), info]]
    assert list(map(verdict_of, cases)) == ["pass", "undefined", "fail", "info"]


def test_the_subset_keeps_the_templates_in_proportion():
    prompts = prompt_set(n=100, lengths=(4, 4, 4, 5))
    chosen = prompts.stratified(20, 0)
    assert Counter(prompts.items[i].prompt.template for i in set(chosen)) == {"t4": 15, "t5": 5}


@pytest.mark.parametrize("name", PATTERNS)
def test_each_pattern_holds_fails_and_is_unknown(name):
    def metric(part, need, met):
        if not isinstance(need, str):
            return Metric(part, need if met else need - 0.01)
        verdict = need if met else {"pass": "fail", "fail": "pass"}[need]
        return Metric(
            part if "." in part else f"{part}.gate", 1.0, passes_at=Threshold(1), verdict=verdict, protocol=part
        )

    def outcome(metrics):
        return next(pattern.outcome for pattern in find_patterns(metrics) if pattern.name == name)

    met = [metric(part, need, True) for part, need in PATTERNS[name].items()]
    assert outcome(met) == "holds"
    for i, (part, need) in enumerate(PATTERNS[name].items()):
        assert outcome([*met[:i], metric(part, need, False), *met[i + 1 :]]) == "does_not_hold"
        assert outcome(met[:i] + met[i + 1 :]) == "unknown"
