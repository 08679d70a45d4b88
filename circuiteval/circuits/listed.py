"""A circuit as a list of its members, which needs no model, and the sums and differences of such circuits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from circuiteval.circuits.choosing import choose
from circuiteval.circuits.circuit import Architecture, Circuit, StatedCircuit
from circuiteval.circuits.components import (
    PORTS,
    Destination,
    Edge,
    Member,
    Node,
    Positions,
    Wiring,
    merged_positions,
    node_set,
    universe_of,
)
from circuiteval.circuits.readers.edge_lists import with_edges
from circuiteval.circuits.sites import EDGES, HEADS, NEURONS, UNIVERSES
from circuiteval.core import InputError, counted, name_list
from circuiteval.core.positions import names_in, other_than
from circuiteval.models.hub import hub_name

Component = Node | Edge
Members = Mapping[Component, Positions]


@dataclass(frozen=True, kw_only=True)
class ListedCircuit(Circuit):
    """The nodes or the edges that a circuit lists, before any pruning."""

    members: Members
    universe: str
    only_names: bool = False  # whether they were typed as bare names, which mean a member wherever it stands
    # What its file leaves to be checked against the model, as in `StatedCircuit` and `Wiring`.
    architecture: Architecture | None = None
    maybe_clipped: tuple[Node, ...] = ()
    shared_keys: bool = False

    @property
    def has_edges(self) -> bool:
        return self.universe == EDGES

    @cached_property
    def nodes(self) -> set[Node]:
        """Its nodes, or those at either end of its edges."""
        return {node for member in self.members for node in nodes_of(member)}

    def positions_of(self, member: Component) -> Positions | None:
        """Return where it holds a component, or None if nowhere. An MLP holds all of its neurons."""
        holders = [member, Node.mlp(member.layer)] if isinstance(member, Node) and member.kind == NEURONS else [member]
        held = [(member, self.members[each]) for each in holders if each in self.members]
        return merged_positions(held).get(member)

    def holds(self, member: Component) -> bool:
        """Tell whether it is a member, or a node on one of the edges."""
        return member in self.nodes or self.positions_of(member) is not None


def nodes_of(member: Component) -> list[Node]:
    ends = [member] if isinstance(member, Node) else [member.source, member.destination.node]
    return [node for node in ends if node]


def listed_circuit(stated: StatedCircuit) -> ListedCircuit:
    """Return the members that a run would judge by default, or refuse a file that only ranks."""
    chosen = choose(stated)
    wiring = chosen.wiring
    if chosen.only_ranks or (wiring and len(wiring.marked) and not wiring.marked.any()):
        raise InputError(
            f"{stated.called} only ranks by score, so it has no members. Give it to evaluate, with the setting "
            "circuit.top_k or circuit.top_edges."
        )
    origin = _origin(chosen)
    origin["roles"] = {role: tuple(_with_ports(members)) for role, members in stated.roles.items()}
    if wiring is None:
        return ListedCircuit(**origin, members=dict(chosen.members), universe=chosen.universe)
    rows = np.flatnonzero(wiring.marked).tolist()
    placed = ((edge, wiring.at.get(row, ())) for row in rows for edge in _with_ports([wiring.edge(row)]))
    return ListedCircuit(**origin, members=merged_positions(placed), universe=EDGES, shared_keys=wiring.shared_keys)


def stated_circuit(circuit: ListedCircuit) -> StatedCircuit:
    """Return what a reader would give for a file that lists these members."""
    if not circuit.has_edges:
        members = node_set(Member(node, at) for node, at in circuit.members.items() if isinstance(node, Node))
        return StatedCircuit(**_origin(circuit), members=members, universe=circuit.universe)
    edges = {edge: at for edge, at in circuit.members.items() if isinstance(edge, Edge)}
    wiring = replace(Wiring.of(edges, at=edges), shared_keys=circuit.shared_keys)
    return with_edges(StatedCircuit(**_origin(circuit)), wiring)


def _origin(circuit: StatedCircuit | ListedCircuit) -> dict[str, Any]:
    """Return the fields that a stated circuit and a listed one have in common, apart from their members."""
    names = [*(each.name for each in fields(Circuit)), "architecture", "maybe_clipped"]
    return {name: getattr(circuit, name) for name in names}


def _with_ports(members: Iterable[Component]) -> Iterable[Component]:
    """Yield the members, with three edges in place of one that names a head and no port."""
    for member in members:
        reader = member.destination.node if isinstance(member, Edge) and not member.destination.port else None
        if isinstance(member, Edge) and reader and reader.kind == HEADS:
            yield from (Edge(member.source, Destination(reader, port)) for port in PORTS)
        else:
            yield member


def union(one: ListedCircuit, other: ListedCircuit) -> ListedCircuit:
    _require_same_kind(one, other, "add")
    added = [(each, at) for each, at in other.members.items() if not (other.only_names and one.holds(each))]
    members = merged_positions([*one.members.items(), *added])
    return _combined(one, other, members, [each for each in (one, other) if each.members] or [one])


def intersection(one: ListedCircuit, other: ListedCircuit) -> ListedCircuit:
    _require_same_kind(one, other, "intersect")
    members = {}
    for member in [*one.members, *other.members]:
        own = one.positions_of(member)
        theirs = other.positions_of(member)
        if own is None or theirs is None:
            continue
        _require_comparable(member, own, theirs)
        if not (own and theirs):
            members[member] = own or theirs
        elif shared := tuple(name for name in own if name in theirs):
            members[member] = shared
    return _combined(one, other, members, [one])


def difference(one: ListedCircuit, other: ListedCircuit) -> ListedCircuit:
    """Return `one` without the other's members. To take a node out of a circuit of edges takes out all its edges."""
    if other.only_names and (absent := [str(each) for each in other.members if not _touches(one, each)]):
        raise InputError(f"The circuit doesn't have {name_list(absent)}, so there is nothing to take out.")
    if one.has_edges and not other.has_edges and not any(other.members.values()) and NEURONS not in _kinds(other):
        kept = {edge: at for edge, at in one.members.items() if other.nodes.isdisjoint(nodes_of(edge))}
        return _combined(one, other, kept, [one])
    _require_same_kind(one, other, "subtract")
    for neuron in (node for node in other.nodes if node.kind == NEURONS):
        if (mlp := Node.mlp(neuron.layer)) in one.members and mlp not in other.members:
            raise InputError(f"{neuron} can't be taken out of the whole {mlp}. List the neurons of {mlp} in its place.")
    members = {}
    for member, own in one.members.items():
        theirs = other.positions_of(member)
        if theirs is None:
            members[member] = own
        elif theirs and (left := _without(member, own, theirs)):
            members[member] = left
    return _combined(one, other, members, [one])


def contains(whole: ListedCircuit, part: ListedCircuit) -> bool:
    """Tell whether a circuit has some names anywhere, or all of another circuit at that one's positions."""
    if part.only_names:
        return all(map(whole.holds, part.members))
    _require_same_kind(whole, part, "compare")
    return not difference(part, whole).members


def _touches(circuit: ListedCircuit, member: Component) -> bool:
    """Tell whether the circuit holds a component or, of an MLP, any neuron."""
    is_mlp = isinstance(member, Node) and member.is_mlp
    layers = {node.layer for node in circuit.nodes if node.kind == NEURONS} if is_mlp else ()
    return circuit.holds(member) or (isinstance(member, Node) and member.layer in layers)


def _without(member: Component, own: Positions, theirs: Positions) -> Positions:
    """Return the positions that are left of a member. Here, none means nowhere."""
    _require_comparable(member, own, theirs)
    if own:
        return tuple(name for name in own if name not in theirs)
    if others := [name for name in theirs if names_in(name)]:
        return tuple(sorted(set.intersection(*(set(names_in(name)) for name in others)) - set(theirs)))
    return (other_than(theirs),)


def _require_comparable(member: Component, own: Positions, theirs: Positions) -> None:
    """Refuse two sets of positions of which only the prompts could tell how they overlap."""
    for one, other in ((own, theirs), (theirs, own)):
        for name in filter(names_in, one):
            if inside := [each for each in other if each != name and each not in names_in(name)]:
                raise InputError(
                    f"One circuit has {member} at {name}, and the other at {inside[0]}, which overlaps with that. "
                    "Give both the same positions."
                )


def _require_same_kind(one: ListedCircuit, other: ListedCircuit, verb: str) -> None:
    if one.has_edges != other.has_edges and one.members and other.members:
        edges, nodes = (one, other) if one.has_edges else (other, one)
        raise InputError(
            f"Can't {verb} {counted(len(edges.members), 'edge')} and {counted(len(nodes.members), 'node')}. Give "
            "two of a kind. Only the names of heads and MLPs, with no positions, can be subtracted from edges."
        )


def _kinds(circuit: ListedCircuit) -> set[object]:
    return set(UNIVERSES[circuit.universe].kinds)


def _combined(
    one: ListedCircuit, other: ListedCircuit, members: Members, spanning: list[ListedCircuit]
) -> ListedCircuit:
    """Return a circuit of these members. Its universe holds those of `spanning`, so that none shrinks unasked.

    It keeps the set-up of `one`, and counts as found on the prompts of both.
    """
    if len({PurePath(hub_name(each.model)).name.lower() for each in (one, other) if each.model}) > 1:
        raise InputError(f"One circuit is of {one.model} and the other of {other.model}, so they can't be combined.")
    universe = EDGES
    if not spanning[0].has_edges:
        stand_ins = [Node(0, 0, kind) for each in spanning for kind in UNIVERSES[each.universe].kinds]
        universe = universe_of([*stand_ins, *(node for member in members for node in nodes_of(member))])
    combined = replace(
        one,
        name=Circuit.name,
        source=one.source and f"changed from: {one.source.removeprefix('changed from: ')}",
        members=members,
        universe=universe,
        model=one.model or other.model,
        task=one.task or other.task,
        ranked_on=one.ranked_on | other.ranked_on,
        notes=(*one.notes, *other.notes),
        architecture=one.architecture or other.architecture,
        maybe_clipped=(*one.maybe_clipped, *other.maybe_clipped),
        shared_keys=one.shared_keys or other.shared_keys,
    )
    roles = {}
    for role in [*one.roles, *other.roles]:
        named = dict.fromkeys([*one.roles.get(role, ()), *other.roles.get(role, ())])
        roles[role] = tuple(each for each in named if each in members or each in combined.nodes)
    return replace(combined, roles={role: named for role, named in roles.items() if named})
