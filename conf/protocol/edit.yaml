name: edit
description: Changes a fact or scales nodes, and measures the side effects
method: rome  # or scale
prompt: null
subject: null  # null: that of the fact with this prompt
answer: null  # the wanted one
old_answer: null  # null: that of the fact with this prompt if it is another, else the model's own
layer: null  # of rome; null: the peak of the causal trace's MLP map, or else a sixth of the depth
steps: 100  # of rome: at most so many of Adam. An edit that hasn't taken by then is a failure
nodes: null  # of scale, such as [L9H9,M3]
factor: null  # of scale
facts: null  # a file with the prompt's paraphrases and its neighbours; null: the built-in facts
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
encoding: null  # of that file, if it is not Unicode
domain: null  # of the neighbours; null: that of the fact with this prompt, else all
corpus: null  # a file of sentences, on which the edit should change little; null: the built-in one
