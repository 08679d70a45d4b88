"""Content hashes, for provenance and for deciding what may be reused."""

import hashlib
import json
from pathlib import Path


def digest(value: object) -> str:
    """Return a short hash of JSON-like data."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def bytes_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
