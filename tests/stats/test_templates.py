"""Intervals across templates, copies of a row, and the intervals of differences."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import t

from circuiteval.protocols.framework.findings import BIASED, Findings
from circuiteval.results import Threshold
from circuiteval.stats import Resample, Sample, interval, observed, permutation_p, ratio
from circuiteval.stats.jackknife import across_families, left_out
from circuiteval.stats.replicates import difference_intervals, replicates_of


def sample_of(families, each, name="prompt"):
    n = families * each
    return Sample(np.array([f"{name} {i}" for i in range(n)]), np.repeat(np.arange(families), each).astype(str))


def by_template(rng, families, each, between=0.8, within=1.5):
    """Noise of which a part is shared by a template's prompts, about as in IOI's LD."""
    return np.repeat(rng.normal(0, between, families), each) + rng.normal(0, within, families * each)


def mean(values, resample):
    return resample.mean(values)


def share(part, whole, resample):
    return ratio(resample.mean(part), resample.mean(whole))


def holds(ends, value):
    return ends[0] <= value <= ends[1]


def test_for_a_mean_it_is_the_t_interval_of_the_templates_means():
    values = by_template(np.random.default_rng(0), 8, 5)
    means = values.reshape(8, 5).mean(axis=1)
    expected = t.interval(0.95, 7, means.mean(), means.std(ddof=1) / np.sqrt(8))
    assert Findings("p").mean("m", values, sample_of(8, 5)).ci_templates == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("families", [8, 16])
def test_it_covers_the_tasks_value_92_times_in_100_or_more(families):
    rng, sample, covered = np.random.default_rng(families), sample_of(families, 192 // families), []
    for _ in range(2000):
        full = 3.6 + by_template(rng, families, 192 // families)
        circuit = 0.85 * full + by_template(rng, families, 192 // families, 0.4, 1)
        statistics = ((partial(mean, full), 3.6), (partial(share, circuit, full), 0.85))
        covered.append([holds(across_families(observed(s, 192), left_out(s, sample)), true) for s, true in statistics])
    assert all(0.92 <= rate <= 0.97 for rate in np.mean(covered, axis=0))


@pytest.mark.slow
def test_the_interval_over_prompts_doesnt():
    rng = np.random.default_rng(0)
    assert np.mean([holds(interval(partial(mean, by_template(rng, 8, 24)), 192, 0), 0) for _ in range(60)]) < 0.75


def test_it_needs_five_families_and_a_smooth_statistic():
    findings, values = Findings("p"), np.arange(20.0)
    assert findings.mean("four", values, sample_of(4, 5)).ci_templates is None
    assert findings.mean("five", values, sample_of(5, 4)).ci_templates
    median = findings.estimate("q", lambda resample: resample.quantile(values, 0.5), sample_of(5, 4), smooth=False)
    assert (median.ci is None, median.ci_templates) == (False, None)


def test_thousands_of_families_are_left_out_in_groups():
    values = np.random.default_rng(0).normal(size=5000)
    without = left_out(partial(mean, values), sample_of(5000, 1))
    assert len(without) == 2000
    assert across_families(0.0, without)[1] == pytest.approx(1.96 / np.sqrt(5000), rel=0.05)


def test_a_gate_is_borderline_if_only_the_interval_across_templates_holds_its_threshold():
    gate = Findings("p", {"g": Threshold(1.2)}).mean("g", np.repeat(np.arange(5.0), 40), sample_of(5, 40))
    assert gate.ci[0] > 1.2 > gate.ci_templates[0]
    assert (gate.verdict, gate.borderline) == ("pass", True)


def test_five_prompts_copied_forty_times_have_the_interval_and_the_p_of_five():
    values, copies = np.array([1.0, 2, 4, 8, 16]), Sample.of_texts(list("abcde") * 40)
    assert interval(partial(mean, np.tile(values, 40)), copies, 0) == pytest.approx(
        interval(partial(mean, values), 5, 0)
    )

    def of_the_last(dealt):
        return dealt[4::5].mean()

    assert permutation_p(of_the_last, np.tile(values, 40), copies, 0) == pytest.approx(1 / 5)


@pytest.mark.parametrize("part", [0, 0.25, 0.5, 0.75, 1])
def test_a_quantile_of_counts_is_numpys_of_the_rows(part):
    rng = np.random.default_rng(0)
    values, counts = rng.normal(size=9), rng.integers(0, 4, (20, 9))
    expected = [np.quantile(np.repeat(values, each), part) for each in counts]
    assert Resample(counts).quantile(values, part) == pytest.approx(expected)


def test_an_interval_that_would_leave_out_its_estimate_isnt_given():
    noise = np.random.default_rng(0).normal(size=(30, 400))
    noise -= noise.mean(axis=0)
    metric = Findings("p").estimate("m", lambda resample: np.abs(resample.mean(noise)).mean(axis=1), 30)
    assert (metric.ci, metric.note) == (None, BIASED)


def difference(a, b, of_a, of_b):
    kept = [
        replicates_of(partial(mean, values), sample, np.empty(0), True) for values, sample in ((a, of_a), (b, of_b))
    ]
    return difference_intervals(b.mean() - a.mean(), *kept)


@pytest.mark.slow
@pytest.mark.parametrize("paired", [True, False])
def test_a_true_difference_of_0_lies_outside_the_intervals_about_5_times_in_100(paired):
    rng, missed = np.random.default_rng(1), []
    for turn in range(600):
        one, other = sample_of(12, 6, turn), sample_of(12, 6, turn if paired else -1)
        common = rng.normal(0, 3, 72) if paired else 0
        a, b = common + rng.normal(size=(2, 72))
        missed.append([not holds(ends, 0) for ends in difference(a, b, one, other)])
    assert all(0.025 <= rate <= 0.08 for rate in np.mean(missed, axis=0))


@pytest.mark.slow
def test_where_templates_differ_only_the_interval_across_them_keeps_that_rate():
    rng, sample = np.random.default_rng(2), sample_of(10, 10)
    pairs = ([by_template(rng, 10, 10, 1, 1) for _ in range(2)] for _ in range(300))
    over_prompts, across = np.mean([[not holds(e, 0) for e in difference(*p, sample, sample)] for p in pairs], axis=0)
    assert 0.02 <= across <= 0.08 < 0.2 < over_prompts


def test_rows_pair_in_any_order():
    rng, sample = np.random.default_rng(0), sample_of(6, 5)
    values, order = rng.normal(0, 5, 30), rng.permutation(30)
    assert np.ravel(difference(values, values[order] + 1, sample, sample.only(order))) == pytest.approx([1] * 4)
