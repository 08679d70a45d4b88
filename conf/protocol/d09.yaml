name: d09
description: Subnetwork probe. Can the circuit's output tell when the model is right?
accuracy: 0.7
advantage: 0.1
z_score: 2.0
label: ld  # ld: right means LD > 0; top1: right means that the answer is the top token
prompts: 600  # labelled, over all levels
per_class: 64
min_per_class: 20
