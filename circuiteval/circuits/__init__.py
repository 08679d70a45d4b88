"""Circuits, and the graphs of components that they are selected from.

A circuit comes in by `read_circuit` or `circuit_from_data`, then `choose`, then `place`.
"""

from circuiteval.circuits.choosing import choose, choose_like
from circuiteval.circuits.circuit import ChosenCircuit, Circuit, PlacedCircuit, Ranking, StatedCircuit
from circuiteval.circuits.components import Edge, EdgeChoice, Member, Node
from circuiteval.circuits.edge_graph import EdgeGraph
from circuiteval.circuits.graph import Drawing, Graph, Link, Selection
from circuiteval.circuits.graphs import (
    GRAPHS,
    edge_graph_of,
    graph_of,
    known_level,
    searched_graph,
    selection_from_record,
)
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.placing import circuit_of, place
from circuiteval.circuits.readers.files import circuit_from_data, read_circuit
from circuiteval.circuits.sites import EDGES, EMBEDDING, HEADS, MLPS, UNIVERSES, Site, SiteKind, known_universe
