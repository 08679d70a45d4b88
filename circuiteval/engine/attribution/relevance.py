"""Relevance patching (RelP): EAP with three rules in the backward pass. No forward value changes.

1. A norm's divisor is a constant. LayerNorm's centring stays.
2. An activation's slope is act(x) / x.
3. In a gated MLP, gate and up each get half of the gradient. They alone read the norm before them, so it is halved
   there, and a neuron's own score isn't.

Attention is left alone, and so are the norms of its queries and keys.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from circuiteval.engine.attribution.norm import Norm
from circuiteval.engine.network import Network, Patch, unwrapped
from circuiteval.models.model import Model

# A block's norms, by their names in the bridge and in `Block`.
NORMS = {"ln1": "norm1", "ln1_post": "post_norm1", "ln2": "norm2", "ln2_post": "post_norm2"}
SLOPE_AT_ZERO = 0.5  # the limit of act(x) / x, for GELU and SiLU

Rule = Callable[[Tensor, Tensor], Patch]  # from a function's input and output to what takes a gradient back through it


class _Ruled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Patch, rule: Rule) -> Tensor:
        output = function(x)
        ctx.take_back = rule(x, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.take_back(gradient), None, None


def _ruled(function: Patch, rule: Rule, x: Tensor) -> Tensor:
    """Return `function(x)`, with the rule in place of its derivative."""
    return _Ruled.apply(x, function, rule) if x.requires_grad else function(x)


def _activation_rule(x: Tensor, output: Tensor) -> Patch:
    return (output / x).nan_to_num_(SLOPE_AT_ZERO).mul


def _norm_rule(model: Model, bridged: Any, name: str) -> Rule:
    assert model.info.family is not None
    norm = Norm(model, bridged)
    gain = norm.gain / 2 if name == "ln2" and model.info.family.gated_mlp else norm.gain

    def rule(x: Tensor, output: Tensor) -> Patch:
        _, sd = norm.standardised(x)
        return lambda gradient: norm.centre(gradient * gain / sd).to(gradient.dtype)

    return rule


def _norms(block: Any) -> dict[str, Any]:
    return {name: norm for name in NORMS if (norm := getattr(block, name, None)) is not None}


@contextmanager
def relevance_hooks(model: Model) -> Iterator[None]:
    """Put the rules on the model's own modules, for the plain executors."""
    assert model.info.family is not None
    activation = "act_fn" if model.info.family.gated_mlp else "act"
    norms = [named for block in model.bridge.blocks for named in _norms(block).items()]
    with ExitStack() as hooks:
        for block in model.bridge.blocks:
            module = getattr(unwrapped(block.mlp), activation)
            hooks.enter_context(_between(module, module, _activation_rule))
        for name, bridged in [*norms, ("ln_final", model.bridge.ln_final)]:
            rule = _norm_rule(model, bridged, name)
            # The bridge may compute a norm itself, and the plain edge executor calls the checkpoint's.
            hooks.enter_context(_between(bridged.hook_in, bridged.hook_out, rule))
            hooks.enter_context(_between(unwrapped(bridged), unwrapped(bridged), rule))
        yield


@contextmanager
def _between(first: Module, last: Module, rule: Rule) -> Iterator[None]:
    """Put a rule in place of the derivative of one module's output in another's input."""
    inputs: list[Tensor] = []

    def apply(module: Module, given: Any, output: Tensor) -> Tensor:
        return _ruled(lambda x: output.detach(), rule, inputs.pop())

    remembering = first.register_forward_pre_hook(lambda module, given: inputs.append(given[0]))
    # It goes before any other hook, since a norm's output may be a site whose mask needs its gradient.
    with remembering, last.register_forward_hook(apply, prepend=True):
        yield


def relevance_network(model: Model, network: Network) -> Network:
    """Return a network with the same weights that follows the rules, for the fast paths."""
    ruled = copy(network)
    ruled.final_norm = partial(_ruled, network.final_norm, _norm_rule(model, model.bridge.ln_final, "ln_final"))
    ruled.blocks = [copy(block) for block in network.blocks]
    for block, bridged in zip(ruled.blocks, model.bridge.blocks, strict=True):
        for name, norm in _norms(bridged).items():
            setattr(block, NORMS[name], partial(_ruled, getattr(block, NORMS[name]), _norm_rule(model, norm, name)))
        activation = partial(F.gelu, approximate="tanh") if block.tanh_gelu else block.act
        block.act = partial(_ruled, activation, _activation_rule)
        block.tanh_gelu = False
    return ruled
