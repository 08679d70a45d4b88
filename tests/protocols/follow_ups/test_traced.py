"""A trace has a peak only where one stands out, and never at MLP 0."""

import numpy as np
import pytest

from circuiteval.engine.tracing.trace import Trace, layers_of
from circuiteval.protocols.follow_ups.traced import peak_of

WOBBLE = np.array([1, -1] * 5)


def mlp_map(*by_layer):
    """Of one token, where the noise takes the answer from 0.5 to 0.01. A layer is one value, or one for each draw."""
    draws = np.stack([np.broadcast_to(each, 10) for each in by_layer], axis=1)
    return Trace(0.5, np.full(10, 0.01), {"mlp": draws[:, None]})


def test_no_window_of_mlps_holds_mlp_0():
    assert [layers_of("mlp", layer, 8, 30) for layer in (0, 1, 4, 6)] == [
        range(1),
        range(1, 5),
        range(1, 8),
        range(2, 10),
    ]
    assert layers_of("attention", 1, 8, 30) == range(5)


def test_a_peak_is_found_beside_a_higher_mlp_0_with_the_layers_that_tie():
    peak = peak_of(mlp_map(0.49, 0.02, 0.29 + 0.05 * WOBBLE, 0.3, 0.2), "mlp", [0], 0.05)
    assert (peak.layer, peak.probability, peak.tied) == (3, pytest.approx(0.3), range(2, 4))


@pytest.mark.parametrize("best", [0.05, [0.9] + [0.01] * 9], ids=["small", "one lucky draw"])
def test_a_site_that_doesnt_stand_out_is_no_peak(best):
    assert peak_of(mlp_map(0.49, 0.012, best), "mlp", [0], 0.05) is None
