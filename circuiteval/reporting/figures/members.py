"""What the pictures of a circuit know of its members: their strengths, and the names and order of their positions."""

import numpy as np

from circuiteval.circuits import Selection
from circuiteval.core.positions import END, names_in
from circuiteval.results import Result
from circuiteval.results.setup import CircuitSetup

EVERYWHERE = "all"


def strengths_of(result: Result, circuit: CircuitSetup) -> tuple[np.ndarray | None, str]:
    """Return the strength of each member if it is known, and what the strengths measure."""
    graph = circuit.selection.graph
    for table, column, measure in (
        (f"patching.{graph.level}", "attribution", "their absolute attribution in this run"),
        ("discover.circuit", "score", "their absolute score"),
    ):
        if table in result.tables:
            rows = result.tables[table]
            sizes = rows[column].abs().groupby(rows[graph.noun]).sum()  # a member may have a row for each position
            return sizes.reindex(list(circuit.selection.members), fill_value=0).to_numpy(), measure
    if circuit.scores:
        return np.abs(np.nan_to_num(np.array(circuit.scores, dtype=float))), "the absolute score in the file"
    return None, ""


def positions_in_order(selection: Selection) -> list[str]:
    """Return its positions by name, with the other tokens first and END last. A result doesn't record their order."""
    return sorted(selection.position_names, key=lambda name: (not names_in(name), name == END, name))
