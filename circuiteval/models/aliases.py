"""TransformerLens's short names for hub models, such as `gpt2-small`."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# Its table has the names that these had before they moved to an owner.
MOVED = {"gpt2": "openai-community/gpt2", "distilgpt2": "distilbert/distilgpt2"}


def hub_name(name: str) -> str:
    """Return the hub's name for an alias, and any other name as it is."""
    if "/" in name:
        return name
    official = _aliases().get(name.lower())
    return name if official is None else MOVED.get(official, official)


@cache
def _aliases() -> dict[str, str]:
    """Read the table from its file, since importing TransformerLens takes seconds."""
    package = find_spec("transformer_lens")
    assert package is not None and package.origin is not None
    table = Path(package.origin).parent / "tools" / "model_registry" / "data" / "model_aliases.json"
    by_model = json.loads(table.read_text(encoding="utf-8"))["aliases"]
    return {alias.lower(): official for official, aliases in by_model.items() for alias in aliases}
