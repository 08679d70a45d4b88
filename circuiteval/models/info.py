"""All that can be known about a model without its weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, digest, file_digest, listed
from circuiteval.models.edits import Edit
from circuiteval.models.families import FAMILIES, Family, layer_without_heads, mlp_width, unknown_part, why_no_neurons
from circuiteval.models.hub import CONFIG, ModelFiles, cannot_load, find_files, first_line, hub_name
from circuiteval.models.quiet import quiet_libraries
from circuiteval.models.tokenizer import Tokenizer, read_tokenizer
from circuiteval.models.workload import Workload

LOADED = "weights-"  # begins the revision of a model that the caller has loaded
IN_FOLDER = "files-"  # and that of a folder
UNLIMITED_CONTEXT = 1 << 20
# TransformerLens's own small models, such as `attn-only-2l`, have a config that transformers can't read.
NATIVE_WEIGHTS = "final.pth"  # how the name of their weights' file ends
MODEL_FILES = (".json", ".safetensors", ".bin", ".txt", ".model", ".jinja", NATIVE_WEIGHTS)
NATIVE_FIELDS = ("d_model", "n_layers", "d_mlp", "d_head", "n_heads", "n_ctx", "d_vocab", "act_fn", "attn_only")


@dataclass(frozen=True)
class ModelInfo:
    name: str
    revision: str  # the hub's commit, or a hash of the files or weights
    n_layers: int
    n_heads: int
    tokenizer: Tokenizer
    # None where it isn't known.
    family: Family | None = None
    d_model: int | None = None
    d_mlp: int | None = None
    parallel: bool | None = None  # whether a layer's heads and its MLP read the same stream
    n_kv_heads: int | None = None
    unknown_part: str | None = None  # what keeps it from being taken apart into edges
    # Why its heads, its MLPs or their neurons can't be ablated or read; None if they can.
    no_heads: str | None = None
    no_mlps: str | None = None
    no_neurons: str | None = None
    source: ModelFiles | None = None  # None for a model that the caller has loaded
    native: Mapping[str, Any] | None = None  # the config of one of TransformerLens's own models
    edit: Edit | None = None  # what is applied to the checkpoint's weights
    workload: Workload = field(default_factory=Workload)  # what there must be room for, beside the weights

    def with_edit(self, edit: Edit) -> "ModelInfo":
        """Add an edit, and refuse one for another revision. A caller's own model is compared by weights later."""
        either_is_loaded = edit.revision.startswith(LOADED) or self.revision.startswith(LOADED)
        if edit.revision != self.revision and not either_is_loaded:
            raise InputError(
                f"The edit was made for {edit.model} at revision {edit.revision}, and this is {self.name} at revision "
                f"{self.revision}. Choose that model and revision, or make the edit again for this one."
            )
        return replace(self, edit=edit)

    def with_bos(self, bos: bool) -> "ModelInfo":
        own = self.tokenizer
        return replace(self, tokenizer=Tokenizer(own.hf, bos, own.n_ctx, own.vocab_size))

    def is_called(self, name: str) -> bool:
        """Tell whether `name` means this model, as `gpt2-small` means `openai-community/gpt2` or a folder `gpt2`."""
        return any(map(self._is_spelled, (name, hub_name(name))))

    def require_nodes(self, mlps: bool) -> None:
        """Refuse a model whose heads, or whose MLPs if they are asked for, can't be reached."""
        if self.no_heads:
            raise InputError(
                f"Circuits can't be run on {self.name}: {self.no_heads}. Choose a model with ordinary attention in "
                "every layer. The scans of +protocol=evals still run on this one."
            )
        if mlps and self.no_mlps:
            raise InputError(
                f"MLPs can't be ablated in {self.name}: {self.no_mlps}. Name only heads, with circuit.universe=heads."
            )

    def require_neurons(self) -> None:
        """Refuse a model whose MLPs' neurons can't be numbered."""
        if cause := self.no_neurons:
            raise InputError(
                f"Neurons can't be ablated in {self.name}: {cause}. Use a circuit of heads, or of whole MLPs."
            )

    def _is_spelled(self, name: str) -> bool:
        if "/" in name and "/" in self.name and not Path(self.name).is_dir():
            return name.lower() == self.name.lower()
        return Path(name).name.lower() == Path(self.name).name.lower()


def read_model_info(name: str, revision: str | None = None, bos: bool | None = None) -> ModelInfo:
    """Read the info of a folder, a hub model or an alias of one. `bos=None` leaves BOS to the checkpoint."""
    folder = Path(name)
    stamp: tuple[tuple[Path, int, int], ...] = ()
    if not folder.is_dir():
        name = hub_name(name)
    elif revision:
        raise InputError(f"model.revision is for hub models, and {name!r} is a folder. Leave it out.")
    else:
        files = sorted(f for f in folder.iterdir() if f.name.endswith(MODEL_FILES) and f.is_file())
        stamp = tuple((f, f.stat().st_size, f.stat().st_mtime_ns) for f in files)
    quiet_libraries()
    source, config, tokenizer = _fetch(name, revision, stamp)
    make = make_native_info if isinstance(config, dict) else make_model_info
    return replace(make(name, source.commit or _folder_revision(stamp), config, tokenizer, bos), source=source)


def make_model_info(name: str, revision: str, config: Any, hf_tokenizer: Any, bos: bool | None) -> ModelInfo:
    text = config.get_text_config()
    if getattr(config, "is_encoder_decoder", False) or not hasattr(text, "num_attention_heads"):
        raise InputError(f"{name!r} isn't a causal language model with attention heads. Choose one that is.")
    n_ctx = getattr(text, "max_position_embeddings", None) or UNLIMITED_CONTEXT
    family = FAMILIES.get(text.model_type)
    return ModelInfo(
        name,
        revision,
        text.num_hidden_layers,
        text.num_attention_heads,
        Tokenizer(hf_tokenizer, bos, n_ctx, text.vocab_size, family),
        family=family,
        d_model=getattr(text, "hidden_size", None),
        d_mlp=mlp_width(text),
        parallel=family.is_parallel(text) if family else None,
        n_kv_heads=getattr(text, "num_key_value_heads", None) or text.num_attention_heads,
        unknown_part=unknown_part(config),
        no_heads=layer_without_heads(config),
        no_neurons=why_no_neurons(text),
    )


def make_native_info(name: str, revision: str, config: Any, hf_tokenizer: Any, bos: bool | None) -> ModelInfo:
    """Build the info from the fields of a `TransformerBridgeConfig`."""
    return ModelInfo(
        name,
        revision,
        config["n_layers"],
        config["n_heads"],
        Tokenizer(hf_tokenizer, bos, config["n_ctx"], config["d_vocab"]),
        d_model=config["d_model"],
        d_mlp=config["d_mlp"],
        n_kv_heads=config.get("n_key_value_heads") or config["n_heads"],
        unknown_part="TransformerLens's own architecture",
        no_mlps="it has none" if config["attn_only"] else None,
        no_neurons="it has no MLPs" if config["attn_only"] else None,
        native=config,
    )


@cache
def _folder_revision(stamp: tuple[tuple[Path, int, int], ...]) -> str:
    return IN_FOLDER + digest([(file.name, file_digest(file)) for file, _, _ in stamp])


@cache
def _fetch(name: str, revision: str | None, stamp: object) -> tuple[ModelFiles, Any, Any]:
    """Return a model's files, config and tokenizer. `stamp` is in the cache key, so a changed folder is read again."""
    from transformers import AutoConfig

    source = find_files(name, revision)
    try:
        fields = json.loads((source.folder / CONFIG).read_bytes())
        is_native = isinstance(fields, dict) and "model_type" not in fields and "attn_only" in fields
        config = None if is_native else AutoConfig.from_pretrained(source.folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise cannot_load(name, f"Its {CONFIG} can't be read: {first_line(error)}") from error
    if config is not None:
        return source, config, read_tokenizer(source)
    settings = native_settings(name, fields)
    return source, settings, read_tokenizer(find_files(settings["tokenizer_name"], None, "tokenizer_config.json"))


def native_settings(name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a `TransformerBridgeConfig` as `boot_tl_legacy`, which reads only the hub, sets them."""
    if missing := [key for key in NATIVE_FIELDS if key not in fields]:
        raise cannot_load(name, f"Its config lacks {listed(missing)}.")
    if not fields.get("tokenizer_name"):
        raise cannot_load(name, "Its config names no tokenizer, so it can't read prompts.")
    return {
        **{key: fields[key] for key in (*NATIVE_FIELDS, "tokenizer_name")},
        "final_rms": fields.get("final_rms", False),
        "normalization_type": fields.get("normalization", fields.get("normalization_type")),
        "positional_embedding_type": "shortformer" if fields.get("shortformer_pos") else "standard",
        "original_architecture": fields.get("architecture", "neel-solu-old" if "_old" in name else "neel"),
    }
