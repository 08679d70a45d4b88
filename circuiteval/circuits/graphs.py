"""The table of the kinds of graph, and the graph that a universe has in a model."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from circuiteval.circuits.edge_graph import EdgeGraph
from circuiteval.circuits.graph import Graph, Selection
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.sites import EDGES, Shape, universe_named
from circuiteval.core import InputError, unknown
from circuiteval.models import ModelInfo
from circuiteval.models.families import JUDGE_NODES, no_edges

GRAPHS: dict[str, type[Graph]] = {kind.level: kind for kind in (NodeGraph, EdgeGraph)}


def known_level(level: str) -> str:
    """Return a value of `circuit.level` as it is, or refuse one that isn't registered."""
    if level not in (known := ["auto", *GRAPHS]):
        raise unknown("level", level[:40], known)
    return level


def graph_of(universe: str, shape: Shape) -> Graph:
    """Return a universe's graph in a model of this shape."""
    kind = GRAPHS[universe_named(universe).level]
    parallel = bool(shape.parallel) and kind is EdgeGraph  # a graph of nodes is the same either way
    return kind(universe, shape.n_layers, shape.n_heads, parallel, shape.d_mlp)


def edge_graph_of(info: ModelInfo, remedy: str = JUDGE_NODES) -> EdgeGraph:
    """Return a model's graph of edges, or refuse a model whose blocks the engine can't take apart."""
    if info.unknown_part:
        raise no_edges(info.name, f"The engine doesn't know {info.unknown_part}", remedy)
    return EdgeGraph(EDGES, info.n_layers, info.n_heads, bool(info.parallel), info.d_mlp)


def searched_graph(info: ModelInfo, level: str, universe: str) -> Graph:
    """Return the graph in which a circuit is to be found, for `protocol.level` and `circuit.universe`."""
    if level != EDGES:
        return graph_of("heads" if universe == "auto" else universe, info)
    if universe != "auto":
        raise InputError("circuit.universe is for nodes. Add protocol.level=nodes, or leave it out.")
    return edge_graph_of(info, "Set protocol.level=nodes to find heads and MLPs.")


def selection_from_record(universe: str, record: Mapping[str, Any]) -> Selection:
    """Return the selection that a result stored, from the keys of `Selection.to_record` and the model's shape.

    Raises:
        ValueError: If the universe is unknown, or the members aren't those of its graph.
    """
    shape = SimpleNamespace(**{key: record.get(key) for key in ("n_layers", "n_heads", "parallel", "d_mlp")})
    return graph_of(universe, shape).read_members(record)
