name: logit_lens
description: Attribution. From which layer on is the answer on top?
prompt: null
answer: null  # null: the model's own
path: null  # a file with those fields, in their place
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
encoding: null  # of that file, if it is not Unicode
follow_up: 3  # after boundary: how many of its worst flags
depth: 0.5
top: 10  # an answer outside these at that depth is diffuse
robust_facts: 10  # after boundary: how many of its most robust facts to show beside them
chat: false  # true: ask through the model's chat template. A scan's flags are asked as it asked them
chat_instruction: Complete the sentence.  # the user's turn, whose reply the prompt opens; '': the prompt is that turn
chat_args: null  # the template's arguments, such as {enable_thinking: false}
