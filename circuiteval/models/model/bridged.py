"""A model behind a bridge: booting it, what the bridge can reach, and how far two ways to compute it may differ."""

import copy
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from circuiteval.core import InputError
from circuiteval.models.families import NormKind, lacks_final_norm
from circuiteval.models.hook_names import MLP_OUT, Z, in_block
from circuiteval.models.hub import cannot_load, first_line
from circuiteval.models.info import ModelInfo
from circuiteval.models.model.precision import in_float32

PROBE_TEXT = "We went home and ate"
TOLERANCE = 2e-2  # on any log-probability, computed in float32; Pythia needs this much
QUANTISED_TOLERANCE = {torch.float16: 0.5, torch.bfloat16: 4.0}  # their kernels may take only the model's own dtype
NOT_CAUSAL = "{!r} isn't a causal language model. Choose one that is."
Alterations = dict[torch.nn.Module, str]  # the modules with a hook or code of the caller's, and words for that


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    bridge: Any
    alteration: str | None = None  # a hook or code of the caller's, which only whole forward passes run

    @property
    def device(self) -> torch.device:
        return next(self.bridge.original_model.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.bridge.original_model.parameters()).dtype

    @property
    def node_weights(self) -> tuple[float, float]:
        """How many entries the matrices of one head have, and those of one MLP. A shared W_K or W_V counts in part."""
        cfg = self.bridge.cfg
        shared = (self.info.n_kv_heads or cfg.n_heads) / cfg.n_heads
        of_head = cfg.d_model * cfg.d_head * (2 + 2 * shared)
        # TransformerLens's `d_mlp` is wrong where the config gives the width under another name.
        config = getattr(self.bridge.original_model, "config", None)
        width = getattr(config, "moe_intermediate_size", None) or getattr(config, "ffn_dim", None) or cfg.d_mlp
        return of_head, cfg.d_model * width * (3 if cfg.gated_mlp else 2) * (cfg.num_experts or 1)


@torch.no_grad()
def boot(info: ModelInfo, hf_model: Any, alterations: Alterations) -> Model:
    """Put a Hugging Face model behind a bridge, and refuse it if the bridge gives other logits."""
    from transformer_lens.model_bridge.sources import build_bridge_from_module
    from transformer_lens.model_bridge.sources._hf_format import determine_architecture_from_hf_config
    from transformer_lens.utilities.attn_implementation import force_eager_attention

    def mend(adapter: Any) -> None:
        if lacks_final_norm(config):
            adapter.component_mapping.pop("ln_final", None)

    force_eager_attention(hf_model.eval())
    config = copy.deepcopy(hf_model.config)
    try:
        architecture = determine_architecture_from_hf_config(config)
    except ValueError:
        raise cannot_load(info.name, f"TransformerLens doesn't know the {config.model_type} architecture.") from None
    tokens = _probe_tokens(info, hf_model)
    dtype = next(hf_model.parameters()).dtype
    quantised = bool(getattr(config, "quantization_config", None))
    precision = nullcontext() if quantised else in_float32(dtype)
    with precision:
        want = getattr(hf_model(tokens, use_cache=False), "logits", None)
    if want is None or want.ndim != 3:
        raise InputError(NOT_CAUSAL.format(info.name))
    try:
        # Not `boot_transformers`, which fetches the tokenizer again, and for a multimodal model may run pip.
        bridge = build_bridge_from_module(
            hf_model, architecture, hf_config=config, model_name=info.name, post_adapter_hook=mend
        )
    except (ValueError, NotImplementedError, AttributeError) as error:
        raise cannot_load(info.name, f"TransformerLens can't take it apart: {first_line(error)}") from error
    model = examined(info, bridge, alterations)
    with precision:
        got = bridge(tokens, use_cache=False)
    gap = float((got.float().log_softmax(-1) - want.float().log_softmax(-1)).abs().max())
    # A weight that has overflowed gives NaN, which passes here. The engine reports it as an overflow.
    if gap > (QUANTISED_TOLERANCE.get(dtype, TOLERANCE) if quantised else TOLERANCE):
        raise cannot_load(info.name, f"Through TransformerLens, a log-probability differs from its own by {gap:.3g}.")
    return model


@torch.no_grad()
def examined(info: ModelInfo, bridge: Any, alterations: Alterations) -> Model:
    """Run the bridge once, to see that it calls every alteration, and whether each layer shows its nodes."""
    if bridge.cfg.attention_dir != "causal" or not bridge.adapter.supports_causal_loss:
        raise InputError(NOT_CAUSAL.format(info.name))
    tokens = _probe_tokens(info, bridge.original_model)
    heads = [in_block(layer, Z) for layer in range(info.n_layers)]
    mlps = [in_block(layer, MLP_OUT) for layer in range(info.n_layers)]
    widths: dict[str, list[tuple[int, ...]]] = {name: [] for name in heads + mlps}

    def keep(name: str, value: torch.Tensor, hook: Any) -> None:
        widths[name].append(tuple(value.shape[2:]))

    known = bridge.hook_dict
    ran: set[torch.nn.Module] = set()
    with ExitStack() as probes, bridge.hooks(fwd_hooks=[(n, partial(keep, n)) for n in widths if n in known]):
        for each in alterations:
            probes.enter_context(each.register_forward_pre_hook(lambda module, inputs: ran.add(module)))
        bridge(tokens, use_cache=False)
    # The bridge computes attention and some norms itself.
    if skipped := [what for module, what in alterations.items() if module not in ran]:
        raise InputError(
            f"The model has {skipped[0]}, which TransformerLens never calls, so the figures would leave it out. "
            "Remove it, or move it to a whole layer, an MLP or attention's output projection."
        )

    def lacking(names: list[str], width: tuple[int, ...], what: str) -> str | None:
        odd = [layer for layer, name in enumerate(names) if widths[name] != [width]]
        return f"TransformerLens doesn't give the output of {what} in layer {odd[0]}" if odd else None

    info = replace(
        info,
        no_heads=info.no_heads or lacking(heads, (info.n_heads, bridge.cfg.d_head), "each attention head"),
        no_mlps=info.no_mlps or lacking(mlps, (bridge.cfg.d_model,), "an MLP"),
    )
    return Model(info, bridge, next(iter(alterations.values()), None))


def _probe_tokens(info: ModelInfo, module: torch.nn.Module) -> torch.Tensor:
    tokens = info.tokenizer.encode(PROBE_TEXT)[: info.tokenizer.n_ctx]
    if max(tokens) >= info.tokenizer.vocab_size:
        raise InputError(f"The tokenizer gives tokens that {info.name!r} doesn't have. Give the model's own.")
    return torch.tensor([tokens], device=next(module.parameters()).device)


class NormParts(NamedTuple):
    centres: bool
    gain: Tensor | float  # in float32 at least; 1 for a norm with no weight
    epsilon: float


def norm_parts(model: Model, norm: Any) -> NormParts:
    """Take a bridged norm apart. None stands for no norm, whose gain is 1."""
    if model.info.family:
        kind = model.info.family.norm
    else:
        centres = model.bridge.cfg.normalization_type in ("LN", "LNPre") and not model.bridge.cfg.final_rms
        kind = NormKind(centres, gain_offset=int(getattr(norm, "uses_weight_offset", False)))
    module = getattr(norm, "original_component", None)
    weight = getattr(module, "weight", None)
    gain = 1.0 if weight is None else weight.detach().to(torch.promote_types(weight.dtype, torch.float32))
    epsilon = getattr(module, "eps", None) or getattr(module, "variance_epsilon", 0)
    return NormParts(kind.centres, gain if weight is None else gain + kind.gain_offset, epsilon)
