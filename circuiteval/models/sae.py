"""Loading an SAE with SAELens, and refusing one that can't be run, or isn't this model's."""

import hashlib
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, counted, digest, file_digest, listed, located, shown
from circuiteval.models import ModelInfo, hook_names
from circuiteval.models.hook_names import ATTN_OUT, MLP_OUT, RESID_MID, RESID_POST, RESID_PRE, Z, in_block
from circuiteval.models.hub import first_line, hub_name

POINTS = (RESID_PRE, RESID_MID, RESID_POST, ATTN_OUT, MLP_OUT, Z)
BRIDGE_POINTS = (hook_names.BLOCK_IN, hook_names.BLOCK_OUT, hook_names.ATTN_MODULE_OUT, hook_names.MLP_MODULE_OUT)
# Where a model has such a norm, as Gemma does, it lies between this point and the residual stream.
NORM_AFTER = {Z: "ln1_post", hook_names.ATTN_MODULE_OUT: "ln1_post", hook_names.MLP_MODULE_OUT: "ln2_post"}
HUGGING_FACE_BLOCK = re.compile(r"(?:transformer\.h|model\.layers|gpt_neox\.layers)\.([0-9]+)")
FILES = ("cfg.json", "sae_weights.safetensors")
# The kinds of SAE that rebuild the place that they read, token by token, from activations that are never negative.
KINDS = ("standard", "gated", "jumprelu", "topk", "matching_pursuit")
# SAELens's loaders of releases that read only safetensors or plain arrays. None is its own format.
PICKLE_FREE = (None, "sae_lens", "gemma_2", "gemma_3", "llama_scope", "llama_scope_r1_distill", "sparsify")
# Applied by SAELens as it runs. The others are applied by its trainer, and folded into the weights at the end.
NORMALISATIONS = ("none", "constant_norm_rescale", "layer_norm")
# A release's model is the one in SAELens's list, since some loaders fill in another. Here the list itself is wrong.
MISLISTED = {"gemma-scope-9b-it-res": "gemma-2-9b-it"}
NEURONPEDIA_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class SaePoint:
    layer: int
    name: str  # of the hook point in that block

    @property
    def reads_heads(self) -> bool:
        """Whether it holds the heads' outputs, and not a vector of the residual stream."""
        return self.name == Z

    @property
    def read_at(self) -> str:
        return in_block(self.layer, self.name)

    @property
    def changed_at(self) -> str:
        """The hook at which to ablate. A change at the bridge's `hook_resid_mid` would reach the MLP alone."""
        return in_block(self.layer, ATTN_OUT if self.name == RESID_MID else self.name)


def point_named(hook_name: str) -> SaePoint:
    """Parse the `hook_name` of an SAE's config, and refuse a point at which features can't be ablated."""
    if block := HUGGING_FACE_BLOCK.fullmatch(hook_name):
        return SaePoint(int(block[1]), RESID_POST)
    found = re.fullmatch(r"blocks\.([0-9]+)\.(.+)", hook_name)
    if found and found[2] in POINTS + BRIDGE_POINTS:
        return SaePoint(int(found[1]), found[2])
    raise InputError(
        f"It reads {shown(hook_name)}, where features can't be ablated. Choose an SAE of one of a block's points "
        f"{listed(POINTS)}."
    )


@dataclass(frozen=True)
class Sae:
    name: str
    module: Any  # SAELens's, in float32
    point: SaePoint
    digest: str  # of its weights and its config, as they were loaded
    # None where its config doesn't say.
    model_name: str | None
    centred: bool | None
    bos: bool | None
    context_size: int | None
    neuronpedia_id: str | None

    @property
    def kind(self) -> str:
        return str(self.module.cfg.architecture())

    @property
    def n_features(self) -> int:
        return int(self.module.cfg.d_sae)

    def link(self, feature: int) -> str:
        return f"https://neuronpedia.org/{self.neuronpedia_id}/{feature}" if self.neuronpedia_id else ""

    def require_width(self, width: int, model: str) -> None:
        if self.module.cfg.d_in != width:
            raise InputError(
                f"It reads vectors of width {self.module.cfg.d_in}, but {self.point.read_at} of {model} has width "
                f"{width}. Choose an SAE that was trained on this model."
            )


def sae_for(info: ModelInfo, source: str, sae_id: str | None, copy_of: str | None = None) -> Sae:
    """Load an SAE, and check it against all that is known of the model without its weights.

    `copy_of` is the user's word that the model is that one, under another name.
    """
    try:
        import sae_lens  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"SAE features need sae-lens, which can't be imported: {first_line(error)} Install the extra "
            "circuiteval[sae]: in a checkout, run pip install '.[sae]'."
        ) from None
    with located(f"The SAE {source!r}"):
        if not Path(source).expanduser().is_dir() and source in _releases():
            _require_model(info, _listed_model(source), copy_of)  # spares the download
        sae = load(source, sae_id)
        _require_model(info, sae.model_name, copy_of)
        if not sae.point.reads_heads and info.d_model is not None:
            sae.require_width(info.d_model, info.name)
        if (layer := sae.point.layer) >= info.n_layers:
            raise InputError(f"It reads layer {layer}, but {info.name} has {counted(info.n_layers, 'layer')}.")
        if sae.point.name == RESID_MID and info.parallel:
            raise InputError(f"It reads {RESID_MID}, but {info.name} has none: its attention and MLP run in parallel.")
    return sae


def load(source: str, sae_id: str | None) -> Sae:
    """Load an SAE from a folder that SAELens saved, or from a release."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        if sae_id is not None:
            raise InputError("It is a folder, and protocol.sae_id is for a release. Leave that out.")
        if missing := [name for name in FILES if not (folder / name).is_file()]:
            raise InputError(f"It has no {missing[0]}. Give a folder that SAELens saved, with {listed(FILES)}.")
        with _refusing("Its files can't be read."):
            return _from_folder(folder, tuple(file_digest(folder / name) for name in FILES))
    if folder.exists():
        raise InputError(f"It is a file. Give a folder that SAELens saved, with {listed(FILES)}.")
    if sae_id is None:
        raise InputError("There is no such folder. If it is a SAELens release, give protocol.sae_id too.")
    with _refusing("SAELens can't fetch it."):
        return _from_release(source, sae_id)


@lru_cache(1)
def _from_folder(folder: Path, contents: tuple[str, ...]) -> Sae:
    """Load a folder's SAE. `contents` is in the cache key, so a folder that has changed is read again."""
    from sae_lens import SAE
    from sae_lens.loading.pretrained_sae_loaders import get_sae_lens_config_from_disk

    _require_kind(get_sae_lens_config_from_disk(folder).get("architecture", "standard"))
    return _checked(folder.resolve().name, SAE.load_from_disk(folder, dtype="float32"), {})


@lru_cache(1)
def _from_release(name: str, sae_id: str) -> Sae:
    from sae_lens import SAE
    from sae_lens.loading.pretrained_sae_loaders import load_sae_config_from_huggingface
    from sae_lens.loading.pretrained_saes_directory import get_config_overrides

    release = _releases().get(name)
    if release is None and "/" not in name:
        raise InputError("No folder and no SAELens release has that name. Check protocol.sae.")
    if release and sae_id not in release.saes_map:
        raise InputError(f"It has no id {sae_id!r}. Its first is {next(iter(release.saes_map))!r}.")
    if release and release.conversion_func not in PICKLE_FREE:
        if any(kind in release.conversion_func for kind in ("transcoder", "temporal")):
            _require_kind(release.conversion_func)  # converting it would be no remedy
        raise InputError(
            "Its weights may be pickled, and no SAE is unpickled here. If you trust them, convert them with SAELens, "
            f"as SAE.from_pretrained({name!r}, {sae_id!r}).save_model(FOLDER), and give that folder."
        )
    _require_kind(load_sae_config_from_huggingface(name, sae_id)["architecture"])
    module = SAE.from_pretrained(name, sae_id, dtype="float32")
    # SAELens copies what its list says of a release into the metadata of old configs only.
    listed_as = get_config_overrides(name, sae_id) | {"model_name": release and _listed_model(name)}
    return _checked(f"{name}, {sae_id}", module, listed_as)


def _checked(name: str, module: Any, listed_as: Mapping[str, Any]) -> Sae:
    stated = module.cfg.metadata.to_dict() | {key: value for key, value in listed_as.items() if value is not None}
    processing = stated.get("model_from_pretrained_kwargs") or {}
    if not stated.get("hook_name"):
        raise InputError("Its config doesn't say where it reads the model. Add hook_name to the metadata in cfg.json.")
    point = point_named(stated["hook_name"])
    if stated.get("hook_head_index") is not None:
        raise InputError("It reads a single head. Choose an SAE of a whole layer's heads.")
    if point.reads_heads and (processing.get("fold_value_biases") or processing.get("refactor_factored_attn_matrices")):
        raise InputError(f"It was trained on {Z} of processed attention weights, which isn't the model's own {Z}.")
    if module.cfg.normalize_activations not in NORMALISATIONS:
        raise InputError(
            f"It was trained on inputs that were scaled ({module.cfg.normalize_activations}), and its weights don't "
            "hold that scale, as in a checkpoint from the middle of training. Give the finished SAE."
        )
    weights = hashlib.sha256()
    for key, values in sorted(module.state_dict().items()):
        if not values.isfinite().all():
            raise InputError(f"Its {key} isn't finite. Train or fetch it again.")
        weights.update(values.contiguous().numpy())
    module.turn_off_forward_pass_hook_z_reshaping()  # it is always given flat vectors
    neuronpedia_id = stated.get("neuronpedia_id")
    if neuronpedia_id is not None and not NEURONPEDIA_ID.fullmatch(neuronpedia_id):
        raise InputError(f"Its neuronpedia_id, {shown(neuronpedia_id)}, isn't of the form MODEL/SAE. Correct it.")
    return Sae(
        name,
        module.eval().requires_grad_(False),
        point,
        digest([weights.hexdigest(), module.cfg.to_dict(), stated]),
        model_name=_typed(stated, "model_name", str),
        centred=_typed(processing, "center_writing_weights", bool),
        bos=_typed(stated, "prepend_bos", bool),
        context_size=_typed(stated, "context_size", int),
        neuronpedia_id=neuronpedia_id,
    )


def _typed(config: Mapping[str, Any], key: str, kind: type) -> Any:
    if not isinstance(config.get(key), kind | None):
        raise InputError(f"Its config has {key} = {shown(config[key])}, which is no {kind.__name__}. Correct it.")
    return config.get(key)


def _releases() -> Mapping[str, Any]:
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    return get_pretrained_saes_directory()


def _listed_model(release: str) -> str:
    return MISLISTED.get(release) or str(_releases()[release].model)


def _require_kind(kind: str) -> None:
    if kind not in KINDS:
        hint = " SAELens's save_inference_model writes it as a jumprelu." if "batchtopk" in kind else ""
        raise InputError(f"It is of the kind {shown(kind)}, and only {listed(KINDS)} can be run here.{hint}")


def _require_model(info: ModelInfo, trained_on: str | None, copy_of: str | None) -> None:
    if trained_on is None or info.is_called(trained_on):
        return
    if copy_of is None or hub_name(copy_of).lower() != hub_name(trained_on).lower():
        raise InputError(
            f"It was trained on {trained_on!r}, but the model is {info.name}. Choose that model, or another SAE. "
            f"If yours is a copy of it under another name, add protocol.copy_of={trained_on}."
        )


@contextmanager
def _refusing(problem: str) -> Iterator[None]:
    """Turn any error into an `InputError`. SAELens checks nothing, so a damaged file can raise any kind."""
    try:
        with warnings.catch_warnings():
            # Its advice on centring and scaling is followed here, or the SAE is refused.
            warnings.filterwarnings("ignore", r"\s*This SAE has non-empty|norm_scaling_factor not found")
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{problem} {type(error).__name__}: {cause[:300]}") from error
