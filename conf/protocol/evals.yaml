defaults:
  - members/evals@_here_  # the protocols that name this bundle
  - _self_
name: evals
description: The three model evals, then attribution for their worst flags. Needs no circuit
only: null
follow_up: 3
# Where one of these is given, it goes to each member that has such a setting.
chat: null  # true asks the facts through the chat template
chat_instruction: null
chat_args: null
sae: null  # a folder or a SAELens release; with one, the flags are followed into its features too
sae_id: null
copy_of: null
centred: null
