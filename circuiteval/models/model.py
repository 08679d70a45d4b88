"""A model with its weights, behind a TransformerLens bridge."""

import copy
import hashlib
from dataclasses import dataclass
from typing import Any

import torch

from circuiteval.core import InputError, unknown
from circuiteval.models.info import ModelInfo, cannot_fetch, make_model_info


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    bridge: Any

    @property
    def device(self) -> torch.device:
        return next(self.bridge.original_model.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.bridge.original_model.parameters()).dtype


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, there in available.items() if there))
    kind, _, index = name.partition(":")
    if kind not in available or (index and not index.isdecimal()):
        raise unknown("device", name, ["auto", *available])
    if not available[kind] or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise InputError(f"device={name} isn't available on this machine. Use device=auto.")
    return torch.device(name)


def load_model(info: ModelInfo, dtype: str, device: torch.device) -> Model:
    from transformers import AutoModelForCausalLM

    revision = None if info.revision.startswith("files-") else info.revision
    options = {"dtype": getattr(torch, dtype), "attn_implementation": "eager", "trust_remote_code": False}
    try:
        hf_model, report = AutoModelForCausalLM.from_pretrained(
            info.name, revision=revision, output_loading_info=True, **options
        )
    except (OSError, ValueError) as error:
        raise cannot_fetch(info.name, error) from error
    if missing := sorted(report["missing_keys"]):
        # transformers would fill them at random, and every figure would look plausible.
        raise InputError(f"The checkpoint {info.name!r} lacks weights, such as {missing[0]}. Give a whole one.")
    return _boot(info, hf_model.to(device))


def adopt_model(loaded: Any, tokenizer: Any, bos: bool | None) -> Model:
    """A model that the caller has loaded: a `TransformerBridge`, or a Hugging Face causal model."""
    is_bridge = hasattr(loaded, "original_model")
    hf_model: Any = loaded.original_model if is_bridge else loaded
    if not (hasattr(hf_model, "config") and hasattr(hf_model, "parameters")):
        raise InputError("model must be a name, a folder, a TransformerBridge or a Hugging Face causal model.")
    name = hf_model.config.name_or_path or type(hf_model).__name__
    if tokenizer is None and is_bridge:
        tokenizer = loaded.tokenizer
    if tokenizer is None:
        raise InputError("A Hugging Face model that is already loaded needs its tokenizer: pass tokenizer=.")
    info = make_model_info(name, _weights_revision(hf_model), hf_model.config, tokenizer, bos)
    if not is_bridge:
        if any(type(module).__name__ == "HookPoint" for module in hf_model.modules()):
            raise InputError("This model lies inside a TransformerBridge. Pass the bridge instead.")
        # Booting a bridge rewires the modules. It gets a copy of them, which shares the weights.
        shared: dict[int, Any] = {id(weight): weight for weight in hf_model.parameters()}
        return _boot(info, copy.deepcopy(hf_model, shared))
    if loaded.compatibility_mode:
        raise InputError("The protocols need the checkpoint's own weights. Boot without compatibility mode.")
    if hf_model.training:
        raise InputError("The model is in training mode, so dropout is on. Call its eval() first.")
    if any(point.fwd_hooks for point in loaded.hook_dict.values()):
        raise InputError("The model has hooks attached, which would change every run. Call reset_hooks().")
    return Model(info, loaded)


def _boot(info: ModelInfo, hf_model: Any) -> Model:
    from transformer_lens.model_bridge import TransformerBridge

    try:
        # The bridge changes its tokenizer's special tokens, so it gets one of its own.
        bridge = TransformerBridge.boot_transformers(
            info.name, hf_model=hf_model.eval(), tokenizer=copy.deepcopy(info.tokenizer.hf)
        )
    except (ValueError, NotImplementedError) as error:
        raise cannot_fetch(info.name, error) from error
    if bridge.cfg.attention_dir != "causal" or not bridge.adapter.supports_causal_loss:
        raise InputError(f"{info.name!r} isn't a causal language model. Choose one that is.")
    return Model(info, bridge)


def _weights_revision(hf_model: torch.nn.Module) -> str:
    """A loaded model may have been edited since it was fetched, so its weights name it."""
    hashed = hashlib.sha256()
    for weight in hf_model.parameters():
        hashed.update(weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return "weights-" + hashed.hexdigest()[:16]
