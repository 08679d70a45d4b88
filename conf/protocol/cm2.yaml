name: cm2
description: Error boundary. Do the circuit and the model fail on the same prompts?
threshold: 0.6
faithful_above: 0.3
per_level: 64
