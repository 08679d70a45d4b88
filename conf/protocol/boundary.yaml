name: boundary
description: Model eval. Does confidence in a fact survive damage to the prompt's last words?
facts: null  # a file; null: the built-in facts
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
confidently_wrong: 0.5
flag_below: 0.45
