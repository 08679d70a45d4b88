"""Circuits, and the graphs of components that they are selected from."""

from typing import Literal

from circuiteval.circuits.circuit import Circuit, Ranking, Setup
from circuiteval.circuits.edge_graph import EdgeGraph
from circuiteval.circuits.edges import Destination, Edge, EdgeChoice, EdgeRanking, Wiring
from circuiteval.circuits.graph import Drawing, Graph, Link, Selection
from circuiteval.circuits.graphs import GRAPHS, edge_graph_of, graph_of, known_level, selection_from_record
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.nodes import Member, Node, node_set
from circuiteval.circuits.sites import EDGES, EMBEDDING, HEADS, MLPS, UNIVERSES, Site, SiteKind, known_universe

Universe = Literal["heads", "heads_and_mlps"]
