defaults:
  - members/all@_here_  # the protocols that name this bundle
  - _self_

name: all
description: The fifteen, with faith, patching, weights and specificity
only: null  # a list of the members to run
