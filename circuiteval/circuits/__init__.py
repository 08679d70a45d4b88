"""Circuits, and the graphs of components that they are selected from."""

from circuiteval.circuits.circuit import Circuit, Ranking, Setup
from circuiteval.circuits.edge_graph import EDGES, EdgeGraph
from circuiteval.circuits.edges import Destination, Edge, EdgeChoice, EdgeRanking, Wiring
from circuiteval.circuits.graph import Graph, Selection
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.nodes import MLP, Node, Site, Universe, node_set
