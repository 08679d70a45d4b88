"""How large the batches and the cache may be, in the memory that a loaded model leaves free."""

import math

import torch

from circuiteval.circuits import NEURONS, EdgeGraph, Graph
from circuiteval.engine.batching import TOKENS_PER_PROMPT
from circuiteval.models.model import Model, free_bytes

CPU_BATCH = 64  # larger batches are no quicker
GPU_BATCH = 256
CPU_LEAST_BYTES = 1 << 30
VECTORS_PER_LAYER = 13  # of the stream's width, that the full, reference and empty runs keep for one token


class Budget:
    """A third of the free memory is for the cache, a quarter for a batch, and a quarter for its edges or neurons."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.on_cpu = model.device.type == "cpu"
        free = free_bytes(model.device)
        self.cache_bytes = free // 3
        self.batch_bytes = free // 4
        self.packed_bytes = free // 8  # for copies of the weights, by which a CPU multiplies faster
        if self.on_cpu:
            # Other programs share a host's memory, so no more is taken than suits the model's size.
            weights = sum(each.nbytes for each in model.bridge.original_model.parameters())
            ceiling = max(CPU_LEAST_BYTES, 2 * weights)
            self.cache_bytes = min(self.cache_bytes, ceiling)
            self.batch_bytes = min(self.batch_bytes, ceiling)

    @property
    def batch_size(self) -> int:
        """The prompts in a batch. It is a power of two, so that it seldom changes with the free memory."""
        per_token = VECTORS_PER_LAYER * self.model.info.n_layers * self._vector_bytes
        fitting = max(1, self.batch_bytes // (per_token * TOKENS_PER_PROMPT))
        return min(CPU_BATCH if self.on_cpu else GPU_BATCH, 1 << fitting.bit_length() - 1)

    def shrink(self, graph: Graph, batch_size: int) -> int:
        """Return how much smaller a batch must be, to hold a value of each edge's source or each neuron at a token."""
        if isinstance(graph, EdgeGraph):
            per_token = len(graph.sources) * self._vector_bytes
        else:
            per_token = sum(site.units for site in graph.sites if site.kind == NEURONS) * torch.float32.itemsize
        return max(1, math.ceil(per_token * TOKENS_PER_PROMPT * batch_size / max(1, self.batch_bytes)))

    @property
    def _vector_bytes(self) -> int:
        return int(self.model.bridge.cfg.d_model) * self.model.dtype.itemsize
