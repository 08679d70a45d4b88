"""Taking a model that the caller has loaded, and leaving it as it was."""

import copy
import hashlib
import uuid
from typing import Any

import torch

from circuiteval.core import InputError
from circuiteval.models.info import LOADED, make_model_info, make_native_info
from circuiteval.models.model.alterations import Alteration, author, find_alterations
from circuiteval.models.model.bridged import Model, boot, examined
from circuiteval.models.model.devices import require_one_device


def adopt_model(loaded: Any, tokenizer: Any, bos: bool | None) -> Model:
    """`loaded` is a `TransformerBridge`, or a Hugging Face causal model."""
    if hasattr(loaded, "original_model"):
        return _adopt_bridge(loaded, loaded.tokenizer if tokenizer is None else tokenizer, bos)
    if not (hasattr(loaded, "config") and hasattr(loaded, "parameters")):
        raise InputError("model must be a name, a folder, a TransformerBridge or a Hugging Face causal model.")
    if tokenizer is None:
        raise InputError("A Hugging Face model that is already loaded needs its tokenizer: pass tokenizer=.")
    if any(type(module).__name__ == "HookPoint" for module in loaded.modules()):
        raise InputError("This model lies inside a TransformerBridge. Pass the bridge instead.")
    require_one_device(loaded)
    # Booting a bridge rewires the modules. It gets a copy of them, which shares the weights.
    shared: dict[int, Any] = {id(weight): weight for weight in loaded.parameters()}
    own = copy.deepcopy(loaded, shared)
    alterations = find_alterations(own)
    info = make_model_info(_name(own), _revision(own, alterations), own.config, tokenizer, bos)
    return boot(info, own, alterations)


def _adopt_bridge(bridge: Any, tokenizer: Any, bos: bool | None) -> Model:
    inner = bridge.original_model
    if tokenizer is None:
        raise InputError("This bridge has no tokenizer: pass tokenizer=.")
    if bridge.compatibility_mode:
        raise InputError("The protocols need the checkpoint's own weights. Boot without compatibility mode.")
    is_native = not hasattr(inner, "config")
    handles = (handle for point in bridge.hook_dict.values() for handle in point.fwd_hooks)
    # On some models the bridge wires its own hook points together with permanent hooks.
    if any(not handle.is_permanent or author(handle.user_hook) != "transformer_lens" for handle in handles):
        raise InputError("The model has hooks attached, which would change every run. Call reset_hooks().")
    require_one_device(inner)
    # Neither holds all of the other's modules.
    alterations = list({each.module: each for each in find_alterations(bridge) + find_alterations(inner)}.values())
    tokenizer, revision = _before_booting(tokenizer, keep_bos=bool(bos)), _revision(inner, alterations)
    if is_native:
        info = make_native_info(bridge.cfg.model_name, revision, vars(bridge.cfg), tokenizer, bos)
    else:
        info = make_model_info(_name(inner), revision, inner.config, tokenizer, bos)
    return examined(info, bridge, alterations)


def _before_booting(tokenizer: Any, keep_bos: bool) -> Any:
    """A bridge gives its tokenizer an EOS and a BOS where it has none. The same checkpoint by name has neither."""
    defaults = {"eos_token": "<|endoftext|>", **({} if keep_bos else {"bos_token": tokenizer.eos_token})}
    made_up = [
        name
        for name, default in defaults.items()
        if tokenizer.init_kwargs.get(name) is None and getattr(tokenizer, name) == default
    ]
    if made_up:
        tokenizer = copy.deepcopy(tokenizer)
    for name in made_up:
        setattr(tokenizer, name, None)
    return tokenizer


def _name(hf_model: Any) -> str:
    return str(hf_model.config.name_or_path or type(hf_model).__name__)


def _revision(model: torch.nn.Module, alterations: list[Alteration]) -> str:
    """A loaded model may have been edited since it was fetched, so its weights name it."""
    hashed = hashlib.sha256()
    for weight in model.parameters():
        hashed.update(weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    # What a hook does can't be hashed, so `resume` must never find this model again.
    return LOADED + hashed.hexdigest()[:16] + (f"-altered-{uuid.uuid4().hex[:8]}" if alterations else "")
