"""Sums of activations, in float32. They grow with the prompts' lengths times their positions, so they may not fit."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from jaxtyping import Int

from circuiteval.core import InputError
from circuiteval.engine.batch import Activations, BySite
from circuiteval.engine.batching import upload

RowNumbers = Int[np.ndarray, " row"]


def zero_rows(like: BySite, rows: int, dtype: torch.dtype = torch.float32) -> BySite:
    return {site: each.new_zeros(rows, each.shape[1], dtype=dtype) for site, each in like.items()}


def accumulate(
    into: BySite, targets: RowNumbers, run: Activations, rows: RowNumbers, times: np.ndarray | None = None
) -> None:
    """Add some `rows` of a run to the rows `targets` of the sums, each as many `times` as is given."""
    device = next(iter(into.values())).device
    to, source = upload(np.stack([targets, rows]), device)
    factors = None if times is None else upload(times[:, None].astype(np.float32), device)
    for site, sums in into.items():
        added = run.values[site][source].to(sums.dtype)
        if factors is not None:
            added *= factors
        # Unlike index_add_, this adds in a fixed order on a GPU, so a run repeats exactly.
        if sums.is_cuda:
            sums.index_put_((to,), added, accumulate=True)
        else:
            sums.index_add_(0, to, added)


class SumsOnDevice:
    def __init__(self, like: BySite, rows: int) -> None:
        self._sums = zero_rows(like, rows)
        self._device = next(iter(like.values())).device

    def add(self, targets: RowNumbers, run: Activations, rows: RowNumbers, times: np.ndarray) -> None:
        accumulate(self._sums, targets, run, rows, times)

    def take(self, rows: RowNumbers) -> BySite:
        """Return a copy of some rows."""
        index = upload(rows, self._device)
        return {site: sums.index_select(0, index) for site, sums in self._sums.items()}


class SumsInFile:
    """The same in a temporary file, with all the sites of a row side by side. A mapped file would count as memory."""

    def __init__(self, like: BySite, rows: int) -> None:
        self._widths = {site: each.shape[1] for site, each in like.items()}
        self._device = next(iter(like.values())).device
        self._row_bytes = row_bytes(like)
        self._rows = rows
        with self._explained():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(rows * self._row_bytes)

    def add(self, targets: RowNumbers, run: Activations, rows: RowNumbers, times: np.ndarray) -> None:
        distinct, places = np.unique(targets, return_inverse=True)
        sums = self.take(distinct)
        accumulate(sums, places, run, rows, times)
        table = torch.cat(list(sums.values()), dim=1).cpu().numpy()
        with self._explained():
            for row, values in zip(distinct.tolist(), table, strict=True):
                self._file.seek(row * self._row_bytes)
                self._file.write(values.data)
            self._file.flush()

    def take(self, rows: RowNumbers) -> BySite:
        """Return a copy of some rows."""
        table = np.empty((len(rows), sum(self._widths.values())), dtype=np.float32)
        for row, values in zip(rows.tolist(), table, strict=True):
            self._file.seek(row * self._row_bytes)
            self._file.readinto(values.data)
        by_site = upload(table, self._device).split(list(self._widths.values()), dim=1)
        return {site: values.contiguous() for site, values in zip(self._widths, by_site, strict=True)}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"The ablation's means need {self._rows * self._row_bytes >> 20:,} MB in a temporary file, which "
                f"can't be written: {error.strerror}. Set TMPDIR to a folder with room, or raise cache_mb."
            ) from None


def row_bytes(like: BySite) -> int:
    return sum(each.shape[1] for each in like.values()) * torch.float32.itemsize


def empty_sums(like: BySite, rows: int, most_bytes: int) -> SumsOnDevice | SumsInFile:
    """Return so many rows of zeros: on the device if they take at most `most_bytes`, and else in a file."""
    return (SumsOnDevice if rows * row_bytes(like) <= most_bytes else SumsInFile)(like, rows)
