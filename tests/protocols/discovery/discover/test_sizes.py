"""The choice of a size, on made-up curves."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from circuiteval.circuits import NodeGraph
from circuiteval.core import gathered_notes
from circuiteval.protocols import RunKind, Runs
from circuiteval.protocols.discovery.discover.ranking import FoldScores
from circuiteval.protocols.discovery.discover.sizes import choose_size, enough, note_crossing
from circuiteval.stats import Sample

N = 60
SCORES = FoldScores(NodeGraph("heads", 20, 20), np.tile(np.arange(400.0), (2, 1)), np.ones(2))
NOISE = np.tile([1.0, -1.0], N // 2)
TEMPLATES = np.arange(N) // 10


def prompts_with(ld, kl, sample=None):
    """Return a context in which LD and KL are these functions of the size. The empty run has 0 and 1."""

    def runs(selections, kind):
        circuit = {name: np.full(N, of(len(selections[0])), dtype=float) for name, of in (("ld", ld), ("kl", kl))}
        ends = {"ld": np.ones(N), "kl": np.zeros(N)}, {"ld": np.zeros(N), "kl": np.ones(N)}
        return [Runs(*ends, {RunKind.CIRCUIT: circuit})]

    return SimpleNamespace(runs=runs, prompts=range(N), sample=sample or Sample.of(N), seed=0)


def test_a_curve_that_passes_through_1_while_the_kl_is_high_counts_only_for_an_untrained_ranking():
    seen = prompts_with(lambda size: 1 if size == 5 or size >= 20 else 0.3, lambda size: 0.1 if size >= 32 else 0.6)
    assert choose_size(seen, SCORES, 0.15, trained=False)[0] == 5
    assert choose_size(seen, SCORES, 0.15, trained=True)[0] == 33
    assert enough(seen, SCORES, 0.15) == 50


def test_a_trained_circuit_must_be_near_with_all_of_its_intervals():
    def just_inside(outside, inside, spread):
        return lambda size: outside + spread if size < 22 else inside

    by_ld = prompts_with(just_inside(1.13, 1, 0.3 * NOISE), lambda size: 0.1)
    by_kl = prompts_with(lambda size: 1, just_inside(0.14, 0.1, 0.1 * NOISE))
    assert [choose_size(each, SCORES, 0.15, trained=True)[0] for each in (by_ld, by_kl)] == [22, 22]
    assert choose_size(by_ld, SCORES, 0.15, trained=False)[0] == 1

    kl = just_inside(0.12, 0.1, 0.08 * (-1.0) ** TEMPLATES)
    across = Sample(np.arange(N), families=TEMPLATES.astype(str))
    seen = prompts_with(lambda size: 1, kl, across)
    assert [choose_size(seen, SCORES, 0.15, True, for_other_templates=each)[0] for each in (False, True)] == [1, 22]


def test_where_no_size_is_near_enough_the_nearest_is_named_and_a_training_takes_all():
    seen = prompts_with(lambda size: 1, lambda size: 0.3 if size == 7 else 0.5)
    with gathered_notes() as notes:
        assert choose_size(seen, SCORES, 0.15, trained=True)[0] == 7
    assert notes.caveats[0].startswith("No size up to 200 nodes") and enough(seen, SCORES, 0.15) == 200


@pytest.mark.parametrize(("last", "said_so"), [(1.1, False), (1.4, True)])
def test_a_curve_that_only_passes_through_1_is_named(last, said_so):
    points = pd.DataFrame({"size": [5, 10, 20], "chosen": [False, True, False], "f": [1.5, 0.9, last]})
    with gathered_notes() as notes:
        note_crossing(points.eval("f_low = f - 0.1"), 0.15)
    assert ["1.40 at size 20" in text for text in notes.caveats] == [True] * said_so
