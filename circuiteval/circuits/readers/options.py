"""What the user says about a circuit's file, and the names by which a table's columns are known."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from circuiteval.core import unknown
from circuiteval.files.columns import plain_name

COLUMNS = {
    "node": ("nodes", "component"),
    "layer": ("layer_idx", "layer_index"),
    "head": ("heads", "head_idx", "head_index"),
    "type": ("kind",),
    "neuron": ("neuron_idx", "neuron_index", "neuron_id", "feature", "feature_idx", "feature_id", "latent"),
    "role": ("class", "group"),
    "at": ("position", "positions", "pos"),
    "edge": (),
    "source": ("src", "from", "sender", "parent", "upstream", "writer"),
    "target": ("destination", "dest", "dst", "to", "receiver", "child", "downstream", "reader"),
    "port": ("qkv",),
    "score": ("scores", "effect", "importance", "attribution"),
    "in_graph": ("in_circuit", "selected", "keep"),
}


@dataclass(frozen=True)
class ReadOptions:
    """The circuit's name, and the `circuit` keys that a reader needs."""

    name: str
    helpful: str | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)  # the field for each column, or None for none

    @property
    def aliases(self) -> dict[str, str]:
        """The column that each name of a field stands for; "" where the user has chosen another field for it."""
        for column in self.columns:
            if column not in COLUMNS:
                raise unknown("key of circuit.columns", column, COLUMNS)
        usual = {name: "" if key in self.columns else key for key, names in COLUMNS.items() for name in (key, *names)}
        return usual | {plain_name(name): column for column, name in self.columns.items() if name is not None}
