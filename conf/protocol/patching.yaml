name: patching
description: Every component's effect, or an estimate of it. Writes a ranked circuit file
mlps: false  # rank the MLPs too, where the circuit names none
minimal_above: 0.05
edge_sample: 40  # how many of a circuit's edges or neurons are left out in turn
