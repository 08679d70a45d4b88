"""A change to a model's weights, and `edit.safetensors`, which holds only that. docs/edits.md gives the format."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import Float
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError, safe_open

from circuiteval.core import InputError, Schema, digest

EDIT_FILE = "edit.safetensors"
FORMAT_KEY = "circuiteval_edit"
FORMAT_VERSION = 1
VECTORS = ("delta", "direction")
MAKE_ONE = f"Give the {EDIT_FILE} that +protocol=edit wrote."
COPY_AGAIN = "Copy it again, or repeat the run that wrote it."


class NodeEdit(Schema):
    """Which node a change edits, and by which factor."""

    layer: int = Field(ge=0)
    head: int | None = Field(ge=0)  # None for the MLP
    factor: float
    description: str  # for a methods paragraph


@dataclass(frozen=True, eq=False)
class Change:
    """A node's output matrix W becomes `factor` × W + `delta` `direction`ᵀ. Only an MLP takes the two vectors."""

    target: NodeEdit
    delta: Float[np.ndarray, " d_model"] | None = None
    direction: Float[np.ndarray, " d_mlp"] | None = None


@dataclass(frozen=True, eq=False)
class Edit:
    """Changes, in the order in which they are applied, and the unedited model that they were made for."""

    model: str
    revision: str
    weights: str  # a hash, by which a model that the caller has loaded is recognised
    changes: tuple[Change, ...]

    @property
    def description(self) -> str:
        return "; ".join(dict.fromkeys(change.target.description for change in self.changes))

    @property
    def vectors(self) -> dict[str, np.ndarray]:
        named = {f"{i}.{name}": getattr(each, name) for i, each in enumerate(self.changes) for name in VECTORS}
        return {name: np.ascontiguousarray(values, "<f4") for name, values in named.items() if values is not None}

    @cached_property
    def digest(self) -> str:
        vectors = {name: hashlib.sha256(values.data).hexdigest() for name, values in self.vectors.items()}
        targets = [change.target.model_dump() for change in self.changes]
        return digest([self.model, self.revision, self.weights, targets, vectors])

    def to_bytes(self) -> bytes:
        about = {"model": self.model, "revision": self.revision, "weights": self.weights, "digest": self.digest}
        header = Header(version=FORMAT_VERSION, changes=[change.target for change in self.changes], **about)
        return bytes(safetensors.numpy.save(self.vectors, {FORMAT_KEY: header.model_dump_json()}))


class Versioned(BaseModel):
    version: int


class Header(Versioned):
    model: str
    revision: str
    weights: str
    changes: list[NodeEdit] = Field(min_length=1)
    digest: str  # safetensors has no checksum, so a flipped bit would otherwise be another edit


def changes_of(targets: list[NodeEdit], vectors: dict[str, Any]) -> tuple[Change, ...]:
    """Pair each edited node with its vectors, which are named as in `Edit.vectors`."""
    return tuple(Change(each, *(vectors.get(f"{i}.{name}") for name in VECTORS)) for i, each in enumerate(targets))


def read_edit(path: Path) -> Edit:
    if not path.is_file():
        raise InputError(f"There is no file {path.absolute()}. {MAKE_ONE}")
    try:
        with safe_open(path, "numpy") as file:
            if (text := (file.metadata() or {}).get(FORMAT_KEY)) is None:
                raise InputError(f"{path} is a safetensors file, but no edit of circuiteval's. {MAKE_ONE}")
            if (version := Versioned.model_validate_json(text).version) > FORMAT_VERSION:
                raise InputError(
                    f"{path} is an edit of version {version}, and this circuiteval reads up to {FORMAT_VERSION}. "
                    "Upgrade circuiteval to open it."
                )
            header = Header.model_validate_json(text)
            vectors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} isn't a whole safetensors file ({error}). {MAKE_ONE}") from None
    except (ValidationError, TypeError):
        raise InputError(f"{path} is damaged: its header can't be read. {COPY_AGAIN}") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error}. Check its permissions.") from None
    edit = Edit(header.model, header.revision, header.weights, changes_of(header.changes, vectors))
    if edit.digest != header.digest or edit.vectors.keys() != vectors.keys():
        raise InputError(f"{path} is damaged: its contents don't have the hash that it states. {COPY_AGAIN}")
    return edit
