import pandas as pd
import pytest

from circuiteval.core import gathered_notes
from circuiteval.protocols.discovery.discover.sizes import note_crossing


@pytest.mark.parametrize(("last", "said_so"), [(1.1, False), (1.4, True)])
def test_a_curve_that_only_passes_through_1_is_named(last, said_so):
    points = pd.DataFrame({"size": [5, 10, 20], "chosen": [False, True, False], "f": [1.5, 0.9, last]})
    with gathered_notes() as notes:
        note_crossing(points.eval("f_low = f - 0.1"), 0.15)
    assert ["1.40 at size 20" in text for text in notes.caveats] == [True] * said_so
