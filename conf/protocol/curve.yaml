name: curve
description: Faithfulness by size for a ranked circuit, with CPR and CMD
fractions: [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0]
random_rankings: 3  # each costs a run at every size
