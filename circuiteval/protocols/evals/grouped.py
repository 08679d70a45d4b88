"""Tables of means by group, with their intervals."""

import math
from collections.abc import Sequence

import pandas as pd

from circuiteval.protocols.framework.common import with_interval


def means_by(table: pd.DataFrame, key: str, columns: Sequence[str], seed: int) -> pd.DataFrame:
    """A row for each value of `key`, in order of appearance. Undefined values are left out of a mean."""
    rows = []
    for name, group in table.groupby(key, sort=False):
        row: dict[str, object] = {key: name, "n": len(group)}
        for column in columns:
            row |= _mean(column, group[column], seed)
        rows.append(row)
    return pd.DataFrame(rows)


def _mean(name: str, column: pd.Series, seed: int) -> dict[str, float]:
    values = column.dropna().to_numpy(float)
    if not len(values):
        return dict.fromkeys((name, f"{name}_low", f"{name}_high"), math.nan)
    return with_interval(name, lambda resample: resample.mean(values), len(values), seed)
