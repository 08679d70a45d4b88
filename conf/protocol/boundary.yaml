name: boundary
description: Model eval. Does confidence in a fact survive a typo, or other damage?
facts: null  # a file; null: the built-in facts
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
confidently_wrong: 0.5
corruptions: [shuffle, drop, repeat, reverse]  # of boundary.robustness; typo may be one too
flag_below: 0.45  # boundary.flagged is the share of facts with a lower robustness
flag_share: 0.25  # this share of the facts is flagged, from the lowest typo robustness up
chat: false  # true: ask through the model's chat template
chat_instruction: Complete the sentence.  # the user's turn, whose reply the prompt opens; '': the prompt is that turn
chat_args: null  # the template's arguments, such as {enable_thinking: false}
