name: features
description: Attribution. Which of an SAE's features serve an answer, or a reply's hedges?
sae: null  # a folder that SAELens saved, or one of its releases
sae_id: null  # which SAE of that release
copy_of: null  # the model that the SAE names, where yours is a copy of it under another name
centred: null  # whether it was trained on TransformerLens's centred stream; null: as its config says, else as it fits better
prompt: null
answer: null  # null: the model's own
anchor: null  # another phrasing, to find the features that serve the answer only there
path: null  # a file with those fields, in their place
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
encoding: null  # of that file, if it is not Unicode
question: null  # in place of a prompt: the hedges of the reply to this
reply: null  # null: the model's own
hedges: null  # a file; null: those that censor_audit used, else the built-in ones
chat_args: null  # the chat template's arguments, for a question; null: those that censor_audit used
max_tokens: 384
follow_up: 3  # after consistency, boundary and censor_audit: how many of each one's worst flags
top: 20  # how many features to ablate in each text, up to 200
random_sets: 10  # of as many active features, for the control; up to 200
corpus: null  # your own text file, with a sentence on each line, up to 20,000
