name: causal_trace
description: Attribution. At which token and layer does the model recall an answer?
prompt: null
answer: null  # null: the model's own
subject: null  # null: the word whose noise hurts most
anchor: null  # another phrasing, to trace beside the prompt
path: null  # a file with those fields, in their place
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
follow_up: 3  # after consistency: how many of its worst flags
noise: 3.0  # in SDs of the embeddings
draws: 10
window: 0.25  # of the depth, for MLP and attention outputs
min_loss: 0.05  # if noise takes less than this share of the answer's probability, there is no peak
