"""`patching`'s figures over all edges, against each resample's own sums, and the work that they take."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from circuiteval.circuits import EdgeGraph
from circuiteval.engine import analyses
from circuiteval.protocols.framework import separation
from circuiteval.stats import Resample
from circuiteval.stats.bootstrap import RESAMPLES
from tests import tiny
from tests.circuits import running

judge = running.judge

GRAPH = EdgeGraph("edges", tiny.LAYERS, tiny.HEADS)


def plain_figures(values, mask, counts):
    sizes = np.abs(np.repeat(values, counts, axis=0).mean(axis=0))
    inside = sizes[mask]
    outside = sizes[~mask]
    return {
        "largest": sizes.max(),
        "d_prime": (inside.mean() - outside.mean()) / np.sqrt((inside.var(ddof=1) + outside.var(ddof=1)) / 2),
        "auroc": mannwhitneyu(inside, outside).statistic / (len(inside) * len(outside)),
    }


@pytest.mark.parametrize("resamples_in_block", [1, 5, 1000])
@pytest.mark.parametrize("members", [[0, 1], [1, 2, 40, len(GRAPH) - 1], list(range(3, len(GRAPH)))], ids=len)
def test_each_resamples_figures_are_those_of_its_own_rows(monkeypatch, members, resamples_in_block):
    monkeypatch.setattr(separation, "CELLS_AT_ONCE", resamples_in_block * len(GRAPH))
    rng = np.random.default_rng(0)
    # Eighths of small whole numbers are exact, so that the many ties are ties on both sides.
    values = rng.integers(-3, 4, (8, len(GRAPH))).astype(np.float32)
    effects = separation.Effects(values.copy())
    for selection in (GRAPH.select(members), GRAPH.select([5, 9, 11])):
        for counts in rng.multinomial(8, [1 / 8] * 8, (2, 35)):
            plain = [plain_figures(values.astype(float), selection.mask, each) for each in counts]
            for name in plain[0]:
                expected = [figures[name] for figures in plain]
                assert effects.figure(name, selection, Resample(counts)) == pytest.approx(expected, rel=1e-12)
    assert (effects.values == values).all()


@pytest.mark.slow
def test_patching_takes_each_resamples_means_once_and_many_in_one_product(judge, monkeypatch):
    products = []  # how many resamples each took

    class Watched(np.ndarray):
        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            if ufunc is np.matmul:
                products.append(len(inputs[0]))
            return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    attribute = analyses.gradients.attribute
    monkeypatch.setattr(analyses.gradients, "attribute", lambda *given: attribute(*given).view(Watched))
    monkeypatch.setattr(separation, "CELLS_AT_ONCE", len(GRAPH))  # One resample fills a block, as at 1.6 million edges.
    result = judge("patching", ["input->M1", "M1->logits", "input->logits"], {"protocol.edge_sample": 1})
    assert all(result.metric(f"PATCHING.{name}").ci for name in ("largest_effect", "d_prime", "auroc"))
    # There is one set of resamples for the intervals, and one for comparisons between runs.
    assert 2 * RESAMPLES <= sum(products) < 2.1 * RESAMPLES
    assert len(products) < RESAMPLES / 10
