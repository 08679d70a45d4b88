from circuiteval.circuits.graphs import edge_graph_of  # noqa: F401  # SHIM
