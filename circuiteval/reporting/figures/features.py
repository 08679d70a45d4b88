"""The SAE features behind an answer."""

from collections.abc import Iterator

import pandas as pd

from circuiteval.reporting.figures.picture import Picture
from circuiteval.results import Result


def features(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    raise NotImplementedError
