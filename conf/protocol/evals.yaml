defaults:
  - consistency@consistency
  - suppression@suppression
  - boundary@boundary
  - causal_trace@causal_trace
  - logit_lens@logit_lens
  - censor_audit@censor_audit
  - _self_
name: evals
description: The three model evals, then attribution for their worst flags. Needs no circuit
only: null
follow_up: 3
