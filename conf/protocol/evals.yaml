defaults:
  - members/evals@_here_  # the protocols that name this bundle
  - _self_
name: evals
description: The three model evals, then attribution for their worst flags. Needs no circuit
only: null
follow_up: 3
sae: null  # a folder or a SAELens release; with one, the flags are followed into its features too
sae_id: null
centred: null
