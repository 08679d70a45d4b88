name: cm1
description: Normative account. Is the circuit selective for one kind of word?
separation: 2.0
rate_low: 0.05
rate_high: 0.5
percentile_sets: 100  # layer-matched random sets behind the 75th percentile
corpus: null  # your own text file, with a sentence on each line
features: null  # your own YAML or JSON file, of features and their words
