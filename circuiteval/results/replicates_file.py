"""`replicates.npz`: each estimate's resampled values, from which `compare` makes paired intervals."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

import numpy as np

from circuiteval.stats.replicates import Replicates

REPLICATES_FILE = "replicates.npz"


def replicates_bytes(replicates: Mapping[str, Replicates]) -> bytes:
    """Return the file's contents. All values stand in one array, which `lengths` divides."""
    every = list(replicates.values())
    buffer = BytesIO()
    np.savez(
        buffer,
        names=np.array([(name, each.rows, each.families) for name, each in replicates.items()]),
        lengths=np.array([(len(each.resampled), len(each.left_out)) for each in every]),
        values=np.concatenate([part for each in every for part in (each.resampled, each.left_out)]),
    )
    return buffer.getvalue()


def read_replicates(path: Path) -> dict[str, Replicates]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        names = stored["names"].tolist()
        parts = np.split(stored["values"], stored["lengths"].cumsum()[:-1])
    return {
        name: Replicates(rows, resampled, families, left_out)
        for (name, rows, families), resampled, left_out in zip(names, parts[::2], parts[1::2], strict=True)
    }
