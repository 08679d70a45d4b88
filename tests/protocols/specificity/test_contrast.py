"""Specificity's figures, on planted circuits and on GPT-2."""

from functools import partial
from statistics import NormalDist

import numpy as np
import pytest

from circuiteval import evaluate, load_result
from circuiteval.reporting.prose.methods import methods_of
from circuiteval.reporting.tracking.without_text import without_text
from circuiteval.stats.bootstrap import interval_of_least
from tests.protocols.specificity.two_tasks import judged, members, rival, rows
from tests.reporting.helpers import page_text


def near(value):
    return pytest.approx(value, abs=0.02)


@pytest.mark.parametrize(("level", "ending"), [("nodes", " pu"), ("edges", ""), ("edges", " pu"), ("neurons", " pu")])
def test_two_circuits_that_share_a_member_are_doubly_dissociated(tmp_path, level, ending):
    other = rival(tmp_path / "b", members(level, "b"), rows("b", ending=ending))
    done = judged(members(level, "a"), other, level, rows("a", ending=ending), **{"baseline.sets": 2})
    matrix = done.tables["specificity.matrix"]
    assert matrix["faithfulness"].tolist() == near([1, 0.3, 1, 0.3])
    assert matrix["damage"].tolist() == near([1, 0.3, 1, 0.3])
    assert matrix["damage_unshared"].tolist() == near([0.7, 0, 0.7, 0])
    assert [metric.value for metric in done.metrics] == near([0.7, 0.7])
    assert done.protocols["specificity"].reading == "doubly dissociated from b"
    assert done.setup.prompts.ablation == "counterfactual"


@pytest.mark.slow
def test_a_specific_circuit_has_its_claim_figure_and_methods(tmp_path):
    other = rival(tmp_path / "secret", members("nodes", "b"), rows("b"))
    judged(members("nodes", "a"), [other], output=tmp_path / "out", **{"baseline.sets": 20})
    done = load_result(tmp_path / "out")
    assert (done.claims[-1].name, done.claims[-1].verdict, done.holds) == ("specific", "supported", True)
    assert (tmp_path / "out/tables/specificity.matrix.csv").is_file()
    page = page_text(tmp_path / "out")
    for text in ("the 3 heads that secret lacks costs 70%", "Damage to each other", "4 heads, and 24 prompts"):
        assert text in page
    assert "Specific: supported" in done.to_latex()
    public = without_text(done)
    assert "secret" not in str(vars(public)) + "".join(table.to_csv() for table in public.tables.values())


def test_a_circuit_that_every_task_needs_is_not_specific(tmp_path):
    other = rival(tmp_path / "b", ["L2H4"], rows("b"))
    done = judged(members("nodes", "ab"), other)
    assert done.tables["specificity.matrix"]["damage_unshared"][:2].tolist() == near([1, 1])
    assert (done.metric("SPEC.contrast").value, done.claims[-1].outcome) == (near(0), "not_supported")
    assert done.protocols["specificity"].reading is None


def test_passes_that_a_control_shares_are_no_dissociation(tmp_path):
    done = judged(
        members("nodes", "a"), rival(tmp_path / "b", members("nodes", "b"), rows("b")), **{"protocol.threshold": 0}
    )
    assert done.protocols["specificity"].reading is None
    assert "Both contrasts with b pass, but the circuit's is uninformative" in done.caveats[-1].text


def test_the_two_tasks_are_resampled_independently(tmp_path):
    # Both tasks' damages vary alike from row to row, so paired resamples would cancel.
    done = judged(members("nodes", "ab", shared=False), rival(tmp_path / "b", ["L2H4"], rows("b")))
    matrix = done.tables["specificity.matrix"][:2]
    widths = matrix["damage_unshared_high"] - matrix["damage_unshared_low"]
    gate = done.metric("SPEC.contrast")
    assert np.ptp(gate.ci) == pytest.approx(np.hypot(*widths), rel=0.1)
    assert np.ptp(gate.ci_templates) > np.ptp(gate.ci) > 0.1


def test_the_circuit_and_each_random_set_take_their_own_least_contrast(tmp_path):
    circuit = members("nodes", "a")
    far = rival(tmp_path / "far", ["L2H4"], rows("b"))
    close = rival(tmp_path / "close", [*circuit[:2], *members("nodes", "b")], rows("b", seed=1))
    settings = {"baseline.sets": 12, "baseline.prompts": 72}
    both, *each = (judged(circuit, rivals, **settings).metrics[0] for rivals in ([far, close], far, close))
    assert (both.value, both.ci[0]) == (near(0.7 / 3), each[1].ci[0])
    assert both.ci[1] > each[1].ci[1]
    one, other = (np.array(metric.baseline.values) for metric in each)
    assert (one < other - 0.1).any() and (other < one - 0.1).any()
    assert both.baseline.values == pytest.approx(np.minimum(one, other), abs=1e-4)


def test_the_interval_of_the_least_covers_where_estimates_tie():
    def interval(estimate, tail):
        return NormalDist(estimate).inv_cdf(tail), NormalDist(estimate).inv_cdf(1 - tail)

    draws = np.random.default_rng(0).normal(size=(2000, 5))
    ends = [interval_of_least([partial(interval, each) for each in estimates]) for estimates in draws]
    assert np.mean([low <= 0 <= high for low, high in ends]) > 0.95


@pytest.mark.parametrize(("their_position", "contrast"), [("CUE", 0), ("WORD", 0.7)])
def test_a_position_that_one_task_lacks_is_dropped_in_both(tmp_path, their_position, contrast):
    # Before the cue, the heads have nothing to read.
    circuit = {"roles": {"early": {"nodes": members("nodes", "a"), "at": ["CUE-1"]}}}
    other = rival(tmp_path / "b", members("nodes", "b"), rows("b", position=their_position))
    done = judged(circuit, other)
    assert done.metric("SPEC.contrast").value == near(contrast)
    assert ("members at CUE-1 counted at every position" in methods_of(done)) == bool(contrast)


def test_mlps_are_shared_with_a_rival_that_never_ablates_them(tmp_path):
    done = judged([*members("nodes", "a"), "M0"], rival(tmp_path / "b", members("nodes", "b"), rows("b")))
    assert done.tables["specificity.matrix"][["members", "unshared"]].to_numpy().tolist()[::2] == [[5, 3], [4, 3]]


@pytest.mark.real
def test_the_heads_of_ioi_and_greater_than_are_doubly_dissociated():
    settings = {"prompts.n": 15, "baseline.prompts": 15, "baseline.sets": 0, "protocol.rivals": ["greater_than"]}
    done = evaluate("gpt2", "ioi", protocols="specificity", settings=settings | {"circuit.positions": False})
    matrix = done.tables["specificity.matrix"]
    assert matrix["unshared"].tolist() == [23, 23, 7, 7]
    # An independent implementation's figures, on other prompts.
    assert matrix["damage"][:2].tolist() == pytest.approx([1.27, 0.19], abs=0.15)
    assert matrix["damage_unshared"].tolist() == pytest.approx([1.18, 0.04, 0.82, 0.05], abs=0.15)
    assert done.protocols["specificity"].reading == "doubly dissociated from greater_than"
