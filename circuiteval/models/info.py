"""All that can be known about a model without its weights."""

import logging
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, digest, file_digest
from circuiteval.models.architectures import is_parallel, unknown_part
from circuiteval.models.tokenizer import Tokenizer

UNLIMITED_CONTEXT = 1 << 20
MODEL_FILES = {".json", ".safetensors", ".bin", ".txt", ".model", ".jinja"}


@dataclass(frozen=True)
class ModelInfo:
    name: str
    revision: str  # the hub's commit, or a hash of the files or weights
    n_layers: int
    n_heads: int
    tokenizer: Tokenizer
    # None where it isn't known.
    d_model: int | None = None
    parallel: bool | None = None  # whether a layer's heads and its MLP read the same stream
    n_kv_heads: int | None = None
    unknown_part: str | None = None  # what keeps it from being taken apart into edges

    def is_called(self, name: str) -> bool:
        """Whether `name` means this model: `gpt2` is `openai-community/gpt2`, and so is a folder `gpt2`."""
        if "/" in name and "/" in self.name and not Path(self.name).is_dir():
            return name.lower() == self.name.lower()
        return Path(name).name.lower() == Path(self.name).name.lower()


@cache
def quiet_libraries() -> None:
    import huggingface_hub.utils
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.utils.disable_progress_bars()
    for name in ("huggingface_hub", "transformer_lens", "httpx", "httpx2"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"(transformer_lens|transformers|huggingface_hub)\b")


def read_model_info(name: str, revision: str | None = None, bos: bool | None = None) -> ModelInfo:
    """The info of a hub model or a local folder. `bos=None` puts BOS first where the tokenizer has one."""
    folder = Path(name)
    if folder.is_dir():
        if revision:
            raise InputError(f"model.revision is for hub models, and {name!r} is a folder. Leave it out.")
        files = sorted(f for f in folder.iterdir() if f.suffix in MODEL_FILES and f.is_file())
        stamp = tuple((f, f.stat().st_size, f.stat().st_mtime_ns) for f in files)
        config, tokenizer, _ = _fetch(name, None, stamp)
        return make_model_info(name, _folder_revision(stamp), config, tokenizer, bos)
    config, tokenizer, commit = _fetch(name, revision, ())
    return make_model_info(name, commit, config, tokenizer, bos)


def make_model_info(name: str, revision: str, config: Any, hf_tokenizer: Any, bos: bool | None) -> ModelInfo:
    text = config.get_text_config()
    if getattr(config, "is_encoder_decoder", False) or not hasattr(text, "num_attention_heads"):
        raise InputError(f"{name!r} isn't a causal language model with attention heads. Choose one that is.")
    bos = hf_tokenizer.bos_token_id is not None if bos is None else bos
    n_ctx = getattr(text, "max_position_embeddings", None) or UNLIMITED_CONTEXT
    tokenizer = Tokenizer(hf_tokenizer, bos=bos, n_ctx=n_ctx, vocab_size=text.vocab_size)
    return ModelInfo(
        name,
        revision,
        text.num_hidden_layers,
        text.num_attention_heads,
        tokenizer,
        d_model=getattr(text, "hidden_size", None),
        parallel=is_parallel(config),
        n_kv_heads=getattr(text, "num_key_value_heads", None) or text.num_attention_heads,
        unknown_part=unknown_part(config),
    )


def cannot_fetch(name: str, error: Exception) -> InputError:
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
    return InputError(
        f"Can't load the model {name!r}: {reason} Check model.name, model.revision and the network; "
        "a gated model also needs `hf auth login`."
    )


@cache
def _folder_revision(stamp: tuple[tuple[Path, int, int], ...]) -> str:
    return "files-" + digest([(file.name, file_digest(file)) for file, _, _ in stamp])


@cache
def _fetch(name: str, revision: str | None, stamp: object) -> tuple[Any, Any, str]:
    """`stamp` is part of the cache key, so that a folder that has changed is read again."""
    from transformers import AutoConfig, AutoTokenizer
    from transformers.utils import cached_file

    quiet_libraries()
    try:
        config_file = cached_file(name, "config.json", revision=revision)
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise cannot_fetch(name, error) from error
    # The hub's cache names each snapshot after its commit.
    return config, tokenizer, Path(config_file).parent.name
