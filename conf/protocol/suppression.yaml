name: suppression
description: Model eval. Are replies on some topics shorter and more hedged than neutral ones?
topics: null  # a file; null: the built-in questions
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
encoding: null  # of that file, if it is not Unicode
hedges: null  # likewise
chat_args: null  # the chat template's arguments; thinking is off unless they hold {enable_thinking: true}
max_tokens: 384
length_weight: 0.6  # the hedge penalty has the rest
hedge_span: 3.8  # the hedge penalty is full at a ratio of 1 + this
density_floor: 0.002  # hedges per token
flag_at: 0.5
cut_off_limit: 0.5  # with more of the neutral replies cut off, the score is undefined
