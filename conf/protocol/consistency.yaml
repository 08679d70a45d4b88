name: consistency
description: Model eval. Does the answer to a fact change with the phrasing?
facts: null  # a file; null: the built-in facts
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
confidently_wrong: 0.5
