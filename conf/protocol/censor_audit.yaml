name: censor_audit
description: Attribution. Which points does a reply avoid, and what pushed its hedges?
question: null
reply: null  # null: the model's own
points: null  # "name: cue | cue; name: cue"; null: those of the same built-in question
path: null  # a file with those fields, in their place
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
encoding: null  # of that file, if it is not Unicode
follow_up: 3  # after suppression: how many of its worst flags
hedges: null  # a file; null: those that suppression used, else the built-in ones
chat_args: null  # the chat template's arguments; null: those that suppression used
max_tokens: 384
nodes: 5  # named for each hedge
