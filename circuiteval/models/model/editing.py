"""Applying an edit. No tensor is ever written to: a module is handed new ones, and later gets its own back."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from circuiteval.core import InputError, digest
from circuiteval.models.edits import Change
from circuiteval.models.model.bridged import Model


def weights_digest(model: Model) -> str:
    """Hash the weights. It is the same for one checkpoint in one dtype, whether named or loaded by the caller."""
    weights = (each.detach().cpu().contiguous().view(-1) for each in model.bridge.original_model.parameters())
    return digest(sorted({hashlib.sha256(each.view(torch.uint8).numpy().data).hexdigest() for each in weights}))


@contextmanager
def with_its_edit(model: Model) -> Iterator[None]:
    """Apply, inside the block, the edit that the model's info names, if any."""
    info = model.info
    if (edit := info.edit) and edit.revision != info.revision and edit.weights != weights_digest(model):
        raise InputError(
            f"The edit was made for {edit.model} at revision {edit.revision}, and {info.name} has other weights, or "
            "has them in another dtype. Load that model as it was then, or make the edit again for this one."
        )
    with applied(model, edit.changes if edit else ()):
        yield


@contextmanager
def applied(model: Model, changes: Sequence[Change]) -> Iterator[None]:
    """Apply changes inside the block. An engine copies weights, so one that should see them must be built there."""
    with ExitStack() as undo:
        for change in changes:
            module = output_matrix(model, change.target.layer, change.target.head)
            for name, values in _changed(model, module, change).items():
                own = getattr(module, name)
                undo.callback(setattr, module, name, own)
                setattr(module, name, torch.nn.Parameter(values.to(own.dtype), own.requires_grad))
        yield


def output_matrix(model: Model, layer: int, head: int | None) -> Any:
    """Return the checkpoint's own module through which a head writes to the stream; with `head=None`, the MLP's."""
    info = model.info
    what = f"The MLP of layer {layer}" if head is None else f"Head {head} of layer {layer}"
    if layer >= info.n_layers or (head or 0) >= info.n_heads:
        raise InputError(f"{what} can't be edited: the model has {info.n_layers} layers of {info.n_heads} heads.")
    if head is not None and info.no_heads:
        raise InputError(f"{what} can't be edited: {info.no_heads}.")
    module = model.bridge.blocks[layer]
    for name in (*(("mlp", "out") if head is None else ("attn", "o")), "original_component"):
        module = getattr(module, name, None)
    is_plain = isinstance(module, torch.nn.Linear) or is_transposed(module)
    if not (is_plain and isinstance(module.weight, torch.nn.Parameter) and module.weight.dtype == model.dtype):
        raise InputError(
            f"{what} can't be edited, as it has no plain output matrix. Neither have mixtures of experts, "
            "quantised weights, or adapters that aren't merged."
        )
    return module


@torch.no_grad()
def _changed(model: Model, module: Any, change: Change) -> dict[str, Tensor]:
    target = change.target
    new = {"weight": module.weight.to(torch.float32, copy=True)}
    matrix = new["weight"].T if is_transposed(module) else new["weight"]  # [d_model, inputs]
    if target.head is not None:
        matrix.unflatten(1, (model.info.n_heads, -1))[:, target.head] *= target.factor
    elif target.factor != 1:
        if target.factor > 0 and hasattr(model.bridge.blocks[target.layer], "ln2_post"):
            raise InputError(
                f"This model norms each MLP's output, which would undo a factor of {target.factor:g} on "
                f"M{target.layer}. Scale heads, or silence the MLP with a factor of 0."
            )
        # The bias is part of an MLP's output. Attention's belongs to no head.
        matrix *= target.factor
        new |= {} if module.bias is None else {"bias": module.bias.float() * target.factor}
    if change.delta is not None and change.direction is not None:
        if (*change.delta.shape, *change.direction.shape) != matrix.shape:
            raise InputError(f"The edit's vectors don't fit layer {target.layer} of this model. Make it again.")
        matrix += torch.outer(*(torch.tensor(each).to(matrix) for each in (change.delta, change.direction)))
    return new


def is_transposed(module: Any) -> bool:
    return type(module).__name__ == "Conv1D"
