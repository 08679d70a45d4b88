name: e6b
description: Cross-task. Is the circuit shared with other tasks, or specific to its own?
threshold: 2  # tasks
factor: 2.0  # times the random sets' attribution
min_tasks: 4
tasks: null  # built-in names or your own prompt files; null: the other built-in tasks with answers of one token
