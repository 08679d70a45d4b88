"""An edit's before and after."""

from collections.abc import Iterator

import pandas as pd

from circuiteval.reporting.figures.picture import Picture
from circuiteval.results import Result


def before_and_after(result: Result, table: pd.DataFrame) -> Iterator[Picture]:
    raise NotImplementedError
