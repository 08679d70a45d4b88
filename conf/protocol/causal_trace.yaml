name: causal_trace
description: Attribution. At which token and layer does the model recall an answer?
prompt: null
answer: null  # null: the model's own
subject: null  # null: the word whose noise hurts most
anchor: null  # another phrasing, to trace beside the prompt
path: null  # a file with those fields, in their place
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
encoding: null  # of that file, if it is not Unicode
follow_up: 3  # after consistency: how many of its worst flags
noise: 3.0  # in SDs of the embeddings
draws: 10
window: 0.25  # of the depth, for MLP and attention outputs
min_loss: 0.05  # if noise takes less than this share of the answer's probability, there is no peak
min_recovery: 0.5  # the anchor's MLP outputs bring the answer back if they recover this share of its loss
chat: false  # true: ask through the model's chat template. A scan's flags are asked as it asked them
chat_instruction: Complete the sentence.  # the user's turn, whose reply the prompt opens; '': the prompt is that turn
chat_args: null  # the template's arguments, such as {enable_thinking: false}
