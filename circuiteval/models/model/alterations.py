"""What a caller has added to a loaded model besides its weights: hooks, and code of their own.

They are looked for directly. Comparing outputs would miss a small change in half precision, and in any precision one
that acts only on some prompts.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as every_module

from circuiteval.core import InputError

OWN_HOOKS = ("transformers", "transformer_lens")
OWN_CODE = (*OWN_HOOKS, "torch", "transformers_modules")  # the last is a checkpoint's own code


class Alteration(NamedTuple):
    what: str  # in words
    module: torch.nn.Module


def find_alterations(model: torch.nn.Module) -> list[Alteration]:
    found = []
    if every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
        found.append(Alteration("a torch hook on every module", model))
    for path, module in model.named_modules():
        name = path.replace("._original_component", "") or "the whole model"
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        if any(author(hook) not in OWN_HOOKS for hook in hooks):
            found.append(Alteration(f"a torch hook on {name}", module))
        # A module's `forward` may also have been swapped for another module's.
        elif author(module.forward) not in OWN_CODE or getattr(module.forward, "__self__", module) is not module:
            found.append(Alteration(f"code of its own in {name}", module))
    return found


def author(function: Any) -> str:
    """Return the package that defines a callable. Its `__module__` won't do, since a wrapper copies that."""
    while isinstance(function, partial):
        function = function.func
    scope = getattr(function, "__globals__", None)
    return str(type(function).__module__ if scope is None else scope.get("__name__")).partition(".")[0]


@contextmanager
def all_run(alterations: list[Alteration]) -> Iterator[None]:
    """Refuse an alteration that didn't run inside the block. The bridge computes attention and some norms itself."""
    ran: set[torch.nn.Module] = set()
    with ExitStack() as probes:
        for each in alterations:
            probes.enter_context(each.module.register_forward_pre_hook(lambda module, inputs: ran.add(module)))
        yield
    if skipped := [each.what for each in alterations if each.module not in ran]:
        raise InputError(
            f"The model has {skipped[0]}, which TransformerLens never calls, so the figures would leave it out. "
            "Remove it, or move it to a whole layer, an MLP or attention's output projection."
        )
