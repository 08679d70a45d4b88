name: faith
description: Does the circuit alone do the task, and does the model fail without it?
faithfulness: 0.8  # the least FAITH.normalized that passes
overshoot: 1.2  # and the most
completeness: 0.8  # the least FAITH.damage
