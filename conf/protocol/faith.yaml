name: faith
description: Does the circuit alone do the task, and does the model fail without it?
faithfulness: 0.8
completeness: 0.8
