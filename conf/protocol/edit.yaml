name: edit
description: Changes a fact or scales nodes, and measures the side effects
method: rome  # or scale
prompt: null
subject: null  # null: that of the fact with this prompt
answer: null  # the wanted one
old_answer: null  # null: that of the fact with this prompt if it is another, else the model's own
layer: null  # of rome; null: the peak of the causal trace's MLP map
steps: 20  # of rome: at most so many of Adam
nodes: null  # of scale, such as [L9H9,M3]
factor: null  # of scale
facts: null  # a file with the prompt's paraphrases and its neighbours; null: the built-in facts
columns: null  # which of its fields to read, as in prompts.columns
split: null  # which of its splits or sheets
domain: null  # of the neighbours; null: that of the fact with this prompt, else all
corpus: null  # a file of sentences, on which the edit should change little; null: the built-in one
