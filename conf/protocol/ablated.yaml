defaults:
  - members/ablated@_here_  # the protocols that name this bundle
  - _self_

name: ablated
description: Those of all whose figures depend on the ablation
only: null  # a list of the members to run
