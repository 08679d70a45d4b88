"""Where an answer settles."""

import numpy as np
import pytest

from circuiteval.protocols.follow_ups.logit_lens import settles_at


@pytest.mark.parametrize(("ranks", "layer"), [([1, 1], 0), ([9, 1, 2, 1, 1], 3), ([1, 2], np.nan)])
def test_an_answer_settles_where_it_stays_on_top(ranks, layer):
    np.testing.assert_equal(settles_at(np.array(ranks)), layer)
