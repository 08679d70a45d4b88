"""Loading the weights of a model that was named."""

import os
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from unittest.mock import patch

import torch

from circuiteval.core import InputError
from circuiteval.models.hub import cannot_load, first_line
from circuiteval.models.info import ModelInfo
from circuiteval.models.model.bridged import Model, boot, examined
from circuiteval.models.native import NATIVE_WEIGHTS


def load_model(info: ModelInfo, dtype: str, device: torch.device) -> Model:
    load = _load_hugging_face if info.native is None else _load_native
    return load(info, getattr(torch, dtype), device)


def _load_hugging_face(info: ModelInfo, dtype: torch.dtype, device: torch.device) -> Model:
    from transformers import AutoModelForCausalLM

    def load(name: str, commit: str | None) -> Any:
        options = {"dtype": dtype, "attn_implementation": "eager", "trust_remote_code": False}
        # For a .bin checkpoint, transformers would send its name to a public service that converts it.
        with patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="true"):
            return AutoModelForCausalLM.from_pretrained(name, revision=commit, output_loading_info=True, **options)

    assert info.source is not None
    hf_model, report = info.source.read(load)
    if missing := sorted(report["missing_keys"]):
        raise _incomplete(info, missing)
    return boot(info, hf_model.to(device))


def _load_native(info: ModelInfo, dtype: torch.dtype, device: torch.device) -> Model:
    """As `boot_tl_legacy` does, but from the commit that is recorded, or from the cache or a folder."""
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
    return examined(info, bridge.eval())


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
