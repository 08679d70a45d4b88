"""Loading a model that was named, or adopting one that the caller has loaded and leaving it as it was."""

import copy
import hashlib
import os
import uuid
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.modules import module as every_module

from circuiteval.core import InputError, listed
from circuiteval.models.hub import cannot_load, first_line
from circuiteval.models.info import LOADED, NATIVE_WEIGHTS, ModelInfo, make_model_info, make_native_info
from circuiteval.models.model.bridged import Alterations, Model, boot, examined
from circuiteval.models.model.footprint import require_room

OWN_HOOKS = ("transformers", "transformer_lens")
OWN_CODE = (*OWN_HOOKS, "torch", "transformers_modules")  # the last is a checkpoint's own code


def load_model(info: ModelInfo, dtype: str, device: torch.device) -> Model:
    """Load the weights onto a device, or refuse if they and `info.workload` can't fit there."""
    require_room(info, dtype, device)
    if info.native is not None:
        return _load_native(info, getattr(torch, dtype), device)
    from transformers import AutoModelForCausalLM

    def load(name: str, commit: str | None) -> Any:
        options = {
            "dtype": getattr(torch, dtype),
            "device_map": {"": device},  # without it, the whole model is built in host memory first
            "attn_implementation": "eager",
            "trust_remote_code": False,
        }
        # For a .bin checkpoint, transformers would send its name to a public service that converts it.
        with patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="true"):
            return AutoModelForCausalLM.from_pretrained(name, revision=commit, output_loading_info=True, **options)

    assert info.source is not None
    hf_model, report = info.source.read(load)
    if missing := sorted(report["missing_keys"]):
        raise _incomplete(info, missing)
    return boot(info, hf_model, {})


def _load_native(info: ModelInfo, dtype: torch.dtype, device: torch.device) -> Model:
    """Load as `boot_tl_legacy` does, but from the commit that is recorded, or from the cache or a folder."""
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.model_bridge.sources.tl_legacy import _convert_neel_solu_old_weights
    from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

    assert info.source is not None and info.native is not None
    file = info.source.read(_native_weights)
    try:
        bridge = TransformerBridge.boot_native(dict(info.native), device=device, dtype=dtype, model_name=info.name)
        weights = torch.load(file, map_location="cpu", weights_only=True)
        if info.native["original_architecture"] == "neel-solu-old":
            weights = _convert_neel_solu_old_weights(weights, bridge.cfg)
        # Several of these models were trained without that bias.
        weights = {"unembed.bias": torch.zeros(bridge.cfg.d_vocab)} | convert_tl_checkpoint(weights, bridge.cfg)
        if missing := sorted(bridge.state_dict().keys() - weights.keys()):
            raise _incomplete(info, missing)
        bridge.load_state_dict(weights, strict=True)
    except InputError:
        raise
    except (ValueError, RuntimeError, KeyError, EOFError, UnpicklingError) as error:
        raise cannot_load(info.name, f"{file.name} doesn't fit its config: {first_line(error)}") from error
    return examined(info, bridge.eval(), {})


def _native_weights(name: str, commit: str | None) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files

    files = [file.name for file in Path(name).iterdir()] if commit is None else list_repo_files(name, revision=commit)
    final = sorted(file for file in files if file.endswith(NATIVE_WEIGHTS))
    if not final:
        raise FileNotFoundError(f"It has no weights, in a file whose name ends in {NATIVE_WEIGHTS}")
    return Path(name, final[0]) if commit is None else Path(hf_hub_download(name, final[0], revision=commit))


def _incomplete(info: ModelInfo, missing: list[str]) -> InputError:
    # They would be filled at random, and every figure would look plausible.
    return InputError(f"The checkpoint {info.name!r} lacks weights, such as {missing[0]}. Give a whole one.")


def adopt_model(loaded: Any, tokenizer: Any, bos: bool | None) -> Model:
    """Take a `TransformerBridge` or a Hugging Face causal model that the caller has loaded."""
    if hasattr(loaded, "original_model"):
        return _adopt_bridge(loaded, loaded.tokenizer if tokenizer is None else tokenizer, bos)
    if not (hasattr(loaded, "config") and hasattr(loaded, "parameters")):
        raise InputError("model must be a name, a folder, a TransformerBridge or a Hugging Face causal model.")
    if tokenizer is None:
        raise InputError("A Hugging Face model that is already loaded needs its tokenizer: pass tokenizer=.")
    if any(type(module).__name__ == "HookPoint" for module in loaded.modules()):
        raise InputError("This model lies inside a TransformerBridge. Pass the bridge instead.")
    _require_one_device(loaded)
    # Booting a bridge rewires the modules. It gets a copy of them, which shares the weights.
    shared: dict[int, Any] = {id(weight): weight for weight in loaded.parameters()}
    own = copy.deepcopy(loaded, shared)
    alterations = _alterations(own)
    info = make_model_info(_name(own), _revision(own, alterations), own.config, tokenizer, bos)
    return boot(info, own, alterations)


def _adopt_bridge(bridge: Any, tokenizer: Any, bos: bool | None) -> Model:
    inner = bridge.original_model
    if tokenizer is None:
        raise InputError("This bridge has no tokenizer: pass tokenizer=.")
    if bridge.compatibility_mode:
        raise InputError("The protocols need the checkpoint's own weights. Boot without compatibility mode.")
    handles = (handle for point in bridge.hook_dict.values() for handle in point.fwd_hooks)
    # On some models the bridge wires its own hook points together with permanent hooks.
    if any(not handle.is_permanent or _author(handle.user_hook) != "transformer_lens" for handle in handles):
        raise InputError("The model has hooks attached, which would change every run. Call reset_hooks().")
    _require_one_device(inner)
    # Neither holds all of the other's modules.
    alterations = _alterations(bridge) | _alterations(inner)
    tokenizer = _before_booting(tokenizer, keep_bos=bool(bos))
    revision = _revision(inner, alterations)
    if hasattr(inner, "config"):
        info = make_model_info(_name(inner), revision, inner.config, tokenizer, bos)
    else:
        info = make_native_info(bridge.cfg.model_name, revision, vars(bridge.cfg), tokenizer, bos)
    return examined(info, bridge, alterations)


def _before_booting(tokenizer: Any, keep_bos: bool) -> Any:
    """Return the tokenizer without the EOS and BOS that a bridge makes up, as the checkpoint by name has it."""
    defaults = {"eos_token": "<|endoftext|>", **({} if keep_bos else {"bos_token": tokenizer.eos_token})}
    unstated = [name for name in defaults if tokenizer.init_kwargs.get(name) is None]
    made_up = [name for name in unstated if getattr(tokenizer, name) == defaults[name]]
    if made_up:
        tokenizer = copy.deepcopy(tokenizer)
    for name in made_up:
        setattr(tokenizer, name, None)
    return tokenizer


def _name(hf_model: Any) -> str:
    return str(hf_model.config.name_or_path or type(hf_model).__name__)


def _revision(model: torch.nn.Module, alterations: Alterations) -> str:
    """Name a loaded model by a hash of its weights, since it may have been edited since it was fetched."""
    hashed = hashlib.sha256()
    for weight in model.parameters():
        hashed.update(weight.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    # What a hook does can't be hashed, so `resume` must never find this model again.
    return LOADED + hashed.hexdigest()[:16] + (f"-altered-{uuid.uuid4().hex[:8]}" if alterations else "")


def _require_one_device(model: torch.nn.Module) -> None:
    devices = sorted({str(weight.device) for weight in model.parameters()})
    if "meta" in devices:
        raise InputError(
            "Some of the model's weights are offloaded, or were never loaded, and the protocols read them all. "
            "Load it onto one device, without device_map. Half precision halves the memory that it needs."
        )
    if len(devices) > 1:
        raise InputError(
            f"The model is spread over {listed(devices)}, and the engine runs on one device. "
            "Load it onto one, without device_map. Half precision halves the memory that it needs."
        )


def _alterations(model: torch.nn.Module) -> Alterations:
    """Find a caller's hooks and code. Comparing outputs would miss a small change, or one that acts on few prompts."""
    found = {}
    if every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
        found[model] = "a torch hook on every module"
    for path, module in model.named_modules():
        name = path.replace("._original_component", "") or "the whole model"
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        if any(_author(hook) not in OWN_HOOKS for hook in hooks):
            found.setdefault(module, f"a torch hook on {name}")
        # A module's `forward` may also have been swapped for another module's.
        elif _author(module.forward) not in OWN_CODE or getattr(module.forward, "__self__", module) is not module:
            found.setdefault(module, f"code of its own in {name}")
    return found


def _author(function: Any) -> str:
    """Return the package that defines a callable. Its `__module__` won't do, since a wrapper copies that."""
    while isinstance(function, partial):
        function = function.func
    scope = getattr(function, "__globals__", None)
    return str(type(function).__module__ if scope is None else scope.get("__name__")).partition(".")[0]
