name: d01
description: Derived metrics. Do the other methods agree?
jaccard: 0.5
d_prime: 1.0
faithfulness: 0.8
completeness: 0.8
reference: null  # a built-in circuit or a circuit file; null: the published one for this task and model
source: null  # a run or sweep folder to read, in place of running faith, patching and weights
