"""Brings the record of an earlier release up to today's format. The file itself is never changed."""

from typing import Any


def from_version_1(record: dict[str, Any]) -> None:
    made = record["provenance"]
    if "circuit_nodes" in made:
        record["universe"] = "heads_and_mlps" if made["universe"] > made["n_layers"] * made["n_heads"] else "heads"
    # Two protocols could ablate the MLPs where the circuit named none.
    if record["protocols"].get("patching", {}).get("settings", {}).get("mlps"):
        record["protocols"]["patching"]["universe"] = "heads_and_mlps"
