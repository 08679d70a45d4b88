name: c22
description: Mean-centred LD. A check of the pipeline, not of the circuit
low: 0.99
high: 1.01
