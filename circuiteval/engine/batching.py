"""Keeping work within memory: batches that shrink when it runs out, and a cache that is bounded in bytes."""

import gc
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Shaped

from circuiteval.core import Progress

TOKENS_PER_PROMPT = 24  # a batch of longer prompts holds fewer of them

T = TypeVar("T")


def padded(sequences: Sequence[Sequence[int]]) -> Shaped[np.ndarray, "prompt position"]:
    """Pad on the right, where causal attention needs no mask."""
    width = max(map(len, sequences))
    return np.array([[*tokens, *[tokens[-1]] * (width - len(tokens))] for tokens in sequences])


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    # On MPS an unblocked copy may read the array after it has been freed.
    return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=device.type == "cuda")


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has an exception class for it.
    said = isinstance(error, RuntimeError) and any(s in str(error) for s in ("out of memory", "allocate memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


class ByteCache:
    """A cache of anything with `nbytes`, which drops what was used least recently."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.nbytes = 0
        self._suspended = False
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()
        self._scratch: dict[Hashable, torch.Tensor] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if self._suspended:
            return make()
        if key in self._entries:
            self._entries.move_to_end(key)
            return self._entries[key]
        value = self._entries[key] = make()
        self.nbytes += self._entries[key].nbytes
        while self.nbytes > self.limit:
            self.nbytes -= self._entries.popitem(last=False)[1].nbytes
        return value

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
        self.nbytes = 0


class Batcher:
    def __init__(self, size: int, cache: ByteCache) -> None:
        self.size = size
        self.cache = cache
        self.progress = Progress()

    def split(self, lengths: Sequence[int], shrink: int = 1) -> list[slice]:
        """Return consecutive batches of about equal size. They hold least padding if `lengths` is sorted."""
        most = max(1, self.size // shrink)
        even = math.ceil(len(lengths) / max(1, math.ceil(len(lengths) / most)))
        batches = []
        start = 0
        longest = 0
        for end, length in enumerate(lengths):
            longest = max(longest, length)
            if end > start and (end - start == even or (end - start + 1) * longest > most * TOKENS_PER_PROMPT):
                batches.append(slice(start, end))
                start = end
                longest = length
        return [*batches, slice(start, len(lengths))] if lengths else []

    def map(self, lengths: Sequence[int], work: Callable[[slice], T], shrink: int = 1) -> list[T]:
        """Call `work` on each batch in turn. When memory runs out, halve the batches and go on."""
        done: list[T] = []
        start = 0
        while start < len(lengths):
            offset = start
            try:
                for batch in self.split(lengths[offset:], shrink):
                    done.append(work(slice(start, offset + batch.stop)))
                    start = offset + batch.stop
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self.size == 1:
                    raise
            if start < len(lengths):
                # Outside the handler, where the traceback no longer holds the failed batch's tensors.
                self.size //= 2
                self.cache.clear()
                self.cache.limit //= 2
                gc.collect()
                torch.cuda.empty_cache()
                self.progress.announce(f"Out of memory: going on with batch_size={self.size}.")
        return done
