"""Work in batches, which shrink when memory runs out."""

import gc
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Shaped

from circuiteval.core import InputError, Progress, note_method
from circuiteval.engine.cache import ByteCache

TOKENS_PER_PROMPT = 24  # a batch of longer prompts holds fewer of them
SHARING_GAIN = 4  # how many times as many prompts a batch may hold, where they share a long beginning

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


def free_memory() -> None:
    """Give the device back what no tensor uses any more."""
    gc.collect()
    torch.cuda.empty_cache()


class Batcher:
    """Splits work into batches of `size` prompts. With `exact`, the user chose that size, and no batch has more."""

    def __init__(self, size: int, cache: ByteCache, exact: bool = True) -> None:
        self.size = size
        self.cache = cache
        self.exact = exact
        self.progress = Progress()

    def split(self, lengths: Sequence[int], shrink: int = 1, sharing: bool = False) -> list[slice]:
        """Return consecutive batches of about equal size. They hold least padding if `lengths` is sorted.

        With `sharing`, the lengths leave out a long beginning that a batch holds only once.
        """
        most = max(1, self.size // shrink)
        most_tokens = most * TOKENS_PER_PROMPT
        if sharing and not self.exact:
            most *= SHARING_GAIN
        even = math.ceil(len(lengths) / max(1, math.ceil(len(lengths) / most)))
        batches = []
        start = 0
        longest = 0
        for end, length in enumerate(lengths):
            longest = max(longest, length)
            if end > start and (end - start == even or (end - start + 1) * longest > most_tokens):
                batches.append(slice(start, end))
                start = end
                longest = length
        return [*batches, slice(start, len(lengths))] if lengths else []

    def map(
        self, lengths: Sequence[int], work: Callable[[slice], T], shrink: int = 1, sharing: bool = False
    ) -> list[T]:
        """Call `work` on each batch in turn. When memory runs out, halve the batches and go on."""
        done: list[T] = []
        start = 0
        size = self.size
        self.cache.begin_pass()
        while start < len(lengths):
            offset = start
            try:
                for batch in self.split(lengths[offset:], shrink, sharing):
                    self.cache.begin_batch()
                    done.append(work(slice(start, offset + batch.stop)))
                    start = offset + batch.stop
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if start < len(lengths):
                self._halve()  # outside the handler, where the traceback no longer holds the failed batch's tensors
        if self.size < size:
            note_method(f"Memory ran out, so the batch size was lowered from {size} to {self.size}.")
        return done

    def _halve(self) -> None:
        self.cache.clear()
        free_memory()
        if self.size == 1 and self.exact and not self.cache.limit:
            raise InputError(
                "Memory ran out with one prompt at a time and an empty cache. Use a smaller dtype, such as "
                "model.dtype=bfloat16, or shorter prompts, or a device with more free memory."
            )
        self.size = max(1, self.size // 2)
        self.exact = True
        self.cache.limit = self.cache.limit // 2 if self.size > 1 else 0
        self.progress.announce(f"Out of memory: going on with batch_size={self.size}.")
