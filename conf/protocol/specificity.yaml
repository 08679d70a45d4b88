name: specificity
description: Does the circuit serve this task, and not those of rival circuits?
threshold: 0.5
# Built-in circuits, folders that discover wrote, or pairs such as {circuit: FILE, prompts: FILE}
rivals: null  # null: the built-in circuits of this model's other tasks
