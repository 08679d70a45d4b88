name: boundary
description: Model eval. Does confidence in a fact survive a typo, or other damage?
facts: null  # a file; null: the built-in facts
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
encoding: null  # of that file, if it is not Unicode
confidently_wrong: 0.5
corruptions: [shuffle, drop, repeat, reverse]  # of boundary.robustness; typo may be one too
flag_below: 0.45  # boundary.low_robustness is the share of facts with a lower robustness
chat: false  # true: ask through the model's chat template
chat_instruction: Complete the sentence.  # the user's turn, whose reply the prompt opens; '': the prompt is that turn
chat_args: null  # the template's arguments, with thinking off by default
