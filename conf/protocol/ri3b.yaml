name: ri3b
description: Boundary sweep. Does the circuit tell categories of sentence apart?
threshold: 2.0
categories: null  # your own YAML or JSON file, of categories and their sentences
