"""Circuits, and the graphs that they are selected from. `circuit.py` tells how a circuit gets into a run."""

from circuiteval.circuits.choosing import choose, choose_like
from circuiteval.circuits.circuit import ChosenCircuit, Circuit, PlacedCircuit, Ranking, StatedCircuit
from circuiteval.circuits.components import Edge, EdgeChoice, Member, Node
from circuiteval.circuits.edge_graph import EdgeGraph
from circuiteval.circuits.graph import Graph, Selection
from circuiteval.circuits.neuron_graph import NeuronGraph
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.placing import GRAPHS, circuit_of, edge_graph_of, graph_of, place, selection_from_record
from circuiteval.circuits.readers.files import circuit_from_data, read_circuit
from circuiteval.circuits.sites import (
    EMBEDDING,
    HEADS,
    MLPS,
    NEURONS,
    UNIVERSES,
    Site,
    SiteKind,
    known_level,
    known_universe,
)
