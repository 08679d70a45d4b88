"""Activations that are kept for later runs, within a limit in bytes."""

import ctypes
import math
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

# glibc keeps the holes that dropped entries leave in its heap, and they grow about as large as the cache.
TRIM_HEAP = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None

T = TypeVar("T")


class ByteCache:
    """A cache of anything with `nbytes`, for work that passes over the same batches again and again.

    Dropping what was used least recently would drop each batch just before it is needed. So what earlier passes left
    goes first, and within a pass its latest batches do. The first batches then stay, and the next pass finds them.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.nbytes = 0
        self._suspended = False
        self._has_dropped = False
        self._pass = 0
        self._batch = 0
        self._entries: dict[Hashable, Any] = {}
        self._last_used: dict[Hashable, tuple[int, int]] = {}  # the pass and the batch
        self._scratch: dict[Hashable, torch.Tensor] = {}

    def begin_pass(self) -> None:
        self._pass += 1

    def begin_batch(self) -> None:
        self._batch += 1
        if self._has_dropped and TRIM_HEAP:
            TRIM_HEAP(0)
        self._has_dropped = False

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if self._suspended:
            return make()
        if key not in self._entries:
            self._entries[key] = make()
            self.nbytes += self._entries[key].nbytes
        self._last_used[key] = self._pass, self._batch
        value: T = self._entries[key]
        while self.nbytes > self.limit:
            dropped = min(reversed(self._last_used), key=self._worth)
            del self._last_used[dropped]
            self._has_dropped = True
            self.nbytes -= self._entries.pop(dropped).nbytes
        return value

    def _worth(self, key: Hashable) -> tuple[bool, int, int]:
        last_pass, last_batch = self._last_used[key]
        return last_batch == self._batch, last_pass, -last_batch

    def scratch(self, name: Hashable, shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
        """Return working memory, which the next call with this name overwrites.

        Mapping hundreds of megabytes afresh for each run would take a fifth of its time.
        """
        size = math.prod(shape)
        if name not in self._scratch or len(self._scratch[name]) < size:
            self._scratch.pop(name, None)
            self._scratch[name] = like.new_empty(size)
        return self._scratch[name][:size].view(shape)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Keep no entries inside the block, and free the working memory before and after it."""
        self.clear()
        self._suspended = True
        try:
            yield
        finally:
            self._suspended = False
            self.clear()

    def clear(self) -> None:
        self._scratch.clear()
        self._entries.clear()
        self._last_used.clear()
        self.nbytes = 0
