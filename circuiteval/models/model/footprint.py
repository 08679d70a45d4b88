"""The least memory that a run needs, worked out before its weights load.

It is a lower bound, so a run that is refused couldn't have fitted. It counts the weights, the copies that are made of
them, and what one prompt needs with nothing cached.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import torch

from circuiteval.core import InputError
from circuiteval.models.families import copies_qkv
from circuiteval.models.hub import ModelFiles, cannot_load, first_line
from circuiteval.models.info import ModelInfo
from circuiteval.models.model.memory import free_bytes

FLOAT32 = torch.float32.itemsize
EDGE_CHECK_TOKENS = 49  # the check at load runs at least so many at once through the plain edge executor


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    weights: int  # with their copies
    working: int

    @property
    def total(self) -> int:
        return self.weights + self.working

    def __str__(self) -> str:
        return f"{in_units(self.total)}: {in_units(self.weights)} of weights, and {in_units(self.working)} to work in"


class Checkpoint(NamedTuple):
    weights: int  # how many numbers, with tied ones counted once
    model_type: str | None


def footprint_of(info: ModelInfo, dtype: str) -> Footprint | None:
    """Return what `info.workload` needs in a dtype, or None for quantised weights, whose size no config gives."""
    if (checkpoint := _checkpoint(info)) is None:
        return None
    itemsize = getattr(torch, dtype).itemsize
    copied = copies_qkv(checkpoint.model_type, by_engine=info.workload.fast or info.workload.edges)
    copies = 3 * info.n_layers * (info.d_model or 0) ** 2 if copied else 0
    return Footprint((checkpoint.weights + copies) * itemsize, _working_bytes(info, itemsize))


def require_room(info: ModelInfo, dtype: str, device: torch.device) -> None:
    """Refuse a run that can't fit in the device's free memory, and name the settings with which it would."""
    needed = footprint_of(info, dtype)
    free = free_bytes(device)
    if needed is None or needed.total <= free:
        return
    remedy = "Use a device with more free memory, or a smaller model."
    for settings, smaller, room in _alternatives(info, dtype, device):
        if smaller and smaller.total <= room:
            remedy = f"With {settings} it needs {in_units(smaller.total)}, which would fit."
            break
    problem = f"This run of {info.name} in {dtype} needs at least {needed}. Only {in_units(free)} is free on {device}."
    raise InputError(f"{problem} {remedy}")


def in_units(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def _alternatives(info: ModelInfo, dtype: str, device: torch.device) -> Iterator[tuple[str, Footprint | None, int]]:
    """Yield other settings, the mildest first, each with what it needs and the bytes that are free for it."""
    free = free_bytes(device)
    workload = info.workload
    half = "model.dtype=bfloat16"
    nodes = f"{workload.level_key}=nodes"
    of_nodes = replace(info, workload=replace(workload, edges=False, neurons=False))
    yield half, footprint_of(info, "bfloat16"), free
    yield "engine=hooks", footprint_of(replace(info, workload=replace(workload, fast=False)), dtype), free
    yield nodes, footprint_of(of_nodes, dtype), free
    yield f"{half} {nodes}", footprint_of(of_nodes, "bfloat16"), free
    on_host = free_bytes(torch.device("cpu"))
    yield "device=cpu", footprint_of(info, dtype), on_host
    yield f"device=cpu {half}", footprint_of(info, "bfloat16"), on_host


def _working_bytes(info: ModelInfo, itemsize: int) -> int:
    """Return what one prompt needs at least, or what the check at load does if that is more."""
    workload = info.workload
    d_model = info.d_model or 0
    d_mlp = info.d_mlp or 0
    logits = 2 * info.tokenizer.vocab_size * FLOAT32  # and the log-probabilities
    outputs = workload.tokens * info.n_layers * (d_mlp if workload.neurons else d_model) * itemsize
    # For each token, edges have a table of what each head, each MLP and the embedding write.
    table = (info.n_layers * (info.n_heads + 1) + 1) * d_model * FLOAT32 if workload.edges else 0
    kept_by_autograd = info.n_layers * (4 * d_model + d_mlp) * itemsize
    backward = workload.changed_tokens * (kept_by_autograd + table) if workload.gradients else 0
    return logits + max(outputs + backward, 2 * EDGE_CHECK_TOKENS * table)


def _checkpoint(info: ModelInfo) -> Checkpoint | None:
    if (native := info.native) is None:
        assert info.source is not None
        return _without_weights(info.source, info.revision)
    of_layer = 4 * native["n_heads"] * native["d_head"] + (0 if native["attn_only"] else 2 * native["d_mlp"])
    return Checkpoint(native["d_model"] * (2 * native["d_vocab"] + native["n_layers"] * of_layer), None)


@cache
def _without_weights(source: ModelFiles, revision: str) -> Checkpoint | None:
    """Build the model with no storage, and count. `revision` is in the cache key, so a changed folder is read again."""
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.from_pretrained(source.folder, trust_remote_code=False)
    if getattr(config, "quantization_config", None):
        return None
    try:
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, attn_implementation="eager", trust_remote_code=False)
    except ValueError as error:
        raise cannot_load(source.name, first_line(error)) from error
    return Checkpoint(sum(weight.numel() for weight in model.parameters()), config.model_type)
