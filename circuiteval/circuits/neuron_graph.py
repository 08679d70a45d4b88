"""The graph whose components are the MLPs' neurons, with or without the heads."""

from dataclasses import dataclass

from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.circuits.sites import NEURON_LEVEL


@dataclass(frozen=True)
class NeuronGraph(NodeGraph):
    d_mlp: int | None = None  # here it is compared, since it numbers the components

    level = NEURON_LEVEL
    patched_one_by_one = False
