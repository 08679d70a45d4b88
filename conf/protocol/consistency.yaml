name: consistency
description: Model eval. Does the answer to a fact change with the phrasing?
facts: null  # a file; null: the built-in facts
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
encoding: null  # of that file, if it is not Unicode
confidently_wrong: 0.5
flag_breaks: false  # true: also flag each fact that only breaks
chat: false  # true: ask through the model's chat template
chat_instruction: Complete the sentence.  # the user's turn, whose reply the prompt opens; '': the prompt is that turn
chat_args: null  # the template's arguments, with thinking off by default
