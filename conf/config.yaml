defaults:
  - _self_
  - model: gpt2
  - circuit: ioi
  - ablation: auto
  - prompts: auto
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

model:
  bos: null  # null: as the circuit was found; else BOS goes first, but not in GPT-NeoX, nor if it opens a turn of chat
  dtype: float32
  revision: null
  edit: null  # the edit.safetensors of +protocol=edit, which is applied to the weights as they load
circuit:
  level: auto  # nodes, neurons or edges; auto: what the circuit has
  # auto: what a circuit file states, or else the smallest that holds all that it names or scores
  universe: auto  # heads, heads_and_mlps, neurons or heads_and_neurons
  positions: true
  top_k: null  # how many of a ranking's nodes to take, by absolute score
  top_edges: null  # how many of its best edges
  select: top  # or greedy, which grows top_edges edges from the logits
  helpful: null  # positive or negative: the sign of a helpful score in a ranked file
  columns: null  # which field of a table is which, such as {in_graph: member}
  encoding: null  # of a file that isn't Unicode, such as cp1251
prompts:
  n: null  # null: 200 from templates, or enough to use all of yours; and all the rows of a file
  columns: null  # which fields to read, such as {prompt: x.base, answer: gold}; null: their usual names, or a known layout
  split: null  # which split or sheet to read, where there are several
  encoding: null  # of a file that isn't Unicode, such as cp1251
  on_invalid: error
  fresh: true  # false also takes the prompts that the circuit was found on
  counterfactual: null  # where the task or the file offers a choice; null: the circuit's, or the usual one
  scoring: null  # whole answers, or first_token: the first at which they differ. null: the circuit's, or else whole
  # null: on, unless a task's file says otherwise, as most built-in ones do
  multi_token: null  # take answers of several tokens
  align: null  # take counterfactuals of another length, and in templates words of any length

seed: 0
baseline:
  sets: 20
  prompts: 64
  match: layer  # random sets come from the circuit's own layers; uniform draws them from any

engine: auto
device: auto
batch_size: null  # null takes these two from the free memory
cache_mb: null

wandb:  # auto and null leave the choice to W&B's own settings, such as `wandb offline` and WANDB_PROJECT
  mode: auto  # where they make none: online if you are logged in, else offline
  project: null  # where they name none: circuiteval
  entity: null
  text: false  # true also uploads your prompts, answers and replies, and the text of your settings

verbose: false  # true prints every metric and every caveat
strict: false
resume: false

hydra:
  job:
    name: circuiteval
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: ${hydra.job.num}
