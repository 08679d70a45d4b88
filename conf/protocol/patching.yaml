name: patching
description: Every node's effect, or every edge's attribution. Writes a ranked circuit file
mlps: false  # rank the MLPs too, where the circuit names none
minimal_above: 0.05
edge_sample: 40  # how many of an edge circuit's edges are left out in turn
