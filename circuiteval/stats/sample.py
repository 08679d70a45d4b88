"""The rows that a statistic is taken over, and which of them depend on each other."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from circuiteval.core import digest


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of a statistic. Each array has one value for each row."""

    keys: np.ndarray  # what the row holds. Rows with one key are copies, and are drawn together
    families: np.ndarray | None = None  # its template with all variants, where the rows come from templates
    strata: np.ndarray | None = None  # a resample keeps each stratum's size
    named: bool = True  # False where the keys only number the rows, so that no other run can be paired with them

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> "Sample":
        return cls(np.array([digest(text) for text in texts]))

    @classmethod
    def of(cls, rows: "Sample | int") -> "Sample":
        """Return a sample as it is, and turn a number into that many independent rows."""
        return rows if isinstance(rows, Sample) else cls(np.arange(rows), named=False)

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        """Concatenate samples. Each becomes a stratum, and shares no family with another."""
        families = [
            f"{i} {name}" for i, part in enumerate(parts) if part.families is not None for name in part.families
        ]
        strata = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        return cls(np.concatenate([part.keys for part in parts]), np.array(families, dtype=object), strata)

    def __len__(self) -> int:
        return len(self.keys)

    def only(self, rows: np.ndarray) -> "Sample":
        """Return some of the rows, chosen by index or by mask."""
        families, strata = (None if each is None else each[rows] for each in (self.families, self.strata))
        return Sample(self.keys[rows], families, strata, self.named)

    def within(self, strata: np.ndarray) -> "Sample":
        return replace(self, strata=strata)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's stratum, as a number."""
        return np.zeros(len(self), dtype=int) if self.strata is None else np.unique(self.strata, return_inverse=True)[1]

    @cached_property
    def clusters(self) -> np.ndarray:
        """A number for each row, which its copies share."""
        return numbered(zip(self.keys.tolist(), self.labels.tolist(), strict=True))

    @property
    def distinct(self) -> np.ndarray:
        """The first row of each cluster."""
        return np.unique(self.clusters, return_index=True)[1]

    @property
    def n_families(self) -> int:
        return 0 if self.families is None else len(set(self.families))


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """Number the keys in order of appearance. Equal keys get the same number."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=int)
