"""`LoadedCircuit`: a circuit as a value in Python, which can be combined with others, saved and shown."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from circuiteval.circuits import StatedCircuit, circuit_from_data, listed
from circuiteval.circuits.components import counted_nodes
from circuiteval.circuits.listed import ListedCircuit, listed_circuit, stated_circuit
from circuiteval.circuits.writers import listing_yaml, origin_keys
from circuiteval.core import InputError, counted, printable
from circuiteval.core.errors import as_path, wrong_type
from circuiteval.files.writing import write_atomically, writing_in
from circuiteval.results.views import Figures, views

YAML = (".yaml", ".yml")
OPERAND = "a circuit, a name such as 'L9H9', a list of names, or a dict like a circuit file"


class LoadedCircuit:
    """A circuit's nodes or edges, with their roles and positions. It never changes: an operator gives a new one."""

    def __init__(self, stated: StatedCircuit) -> None:
        self.stated = stated

    @cached_property
    def _listed(self) -> ListedCircuit:
        return listed_circuit(self.stated)

    def __add__(self, other: object) -> "LoadedCircuit":
        return LoadedCircuit(stated_circuit(listed.union(self._listed, _operand(other))))

    def __sub__(self, other: object) -> "LoadedCircuit":
        return LoadedCircuit(stated_circuit(listed.difference(self._listed, _operand(other))))

    def __and__(self, other: object) -> "LoadedCircuit":
        return LoadedCircuit(stated_circuit(listed.intersection(self._listed, _operand(other))))

    def __len__(self) -> int:
        return len(self._listed.members)

    def __iter__(self) -> Iterator[str]:
        return map(str, self._listed.members)

    def __contains__(self, other: object) -> bool:
        return listed.contains(self._listed, _operand(other))

    def __eq__(self, other: object) -> bool:
        """Tell whether both have the same members at the same positions, in the same universe."""
        if not isinstance(other, LoadedCircuit):
            return NotImplemented
        return (self._listed.universe, self._listed.members) == (other._listed.universe, other._listed.members)

    def __hash__(self) -> int:
        return hash(frozenset(self._listed.members.items()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a circuit file, with the roles, the positions and the set-up that found it, but with no scores."""
        file = as_path("path", path)
        circuit = self._listed
        if file.suffix.lower() not in YAML:
            raise InputError(f"A circuit is saved as YAML. End the name in .yaml, as in {file.stem}.yaml.")
        if circuit.maybe_clipped or circuit.shared_keys:
            what = "heads written like 10.1" if circuit.maybe_clipped else "Edge-Pruning's keys and values"
            raise InputError(
                f"This circuit has {what}, whose meaning depends on the model. Run the protocol explain on it, and "
                "save that result's circuit."
            )
        listing = {str(member): at for member, at in circuit.members.items()}
        text = listing_yaml(listing, circuit.universe, origin_keys(circuit), circuit.members_by_role)
        with writing_in(file.parent):
            write_atomically(file, text)

    def plot(self) -> Figures:
        """Return its diagram, as the figure `diagram`."""
        return views().circuit_figures(self._listed)

    def __repr__(self) -> str:
        name = "" if self.stated.name == "inline" else f" {printable(self.stated.name)}"
        try:
            circuit = self._listed
        except InputError:
            return f"<Circuit{name}: a ranking, with no members>"
        size = counted(len(circuit.members), "edge") if circuit.has_edges else counted_nodes(circuit.nodes)
        return f"<Circuit{name}: {size}>"

    def _repr_html_(self) -> str | None:
        """Show the diagram in a notebook. With None, the notebook shows the `repr`."""
        try:
            return views().circuit_figures(self._listed)._repr_html_() if len(self) else None
        except InputError:
            return None


def _operand(given: object) -> ListedCircuit:
    if isinstance(given, LoadedCircuit):
        return given._listed
    if isinstance(given, Mapping):
        return listed_circuit(circuit_from_data(given, "inline"))
    if not isinstance(given, str | list | tuple | set | frozenset):
        raise wrong_type("The other side", OPERAND, given)
    # A tuple such as (9, 9) is one head.
    is_one = isinstance(given, str) or any(isinstance(each, int) for each in given)
    names = [given] if is_one else list(given)
    return replace(listed_circuit(circuit_from_data(names, "inline")), only_names=True)
