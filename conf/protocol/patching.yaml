name: patching
description: Every node's effect and attribution. Writes a ranked circuit file
mlps: false  # rank the MLPs too, where the circuit names none
minimal_above: 0.05
