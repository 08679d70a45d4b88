defaults:
  - faith@faith
  - c20@c20
  - c21@c21
  - c22@c22
  - d04@d04
  - d05@d05
  - d06@d06
  - d08@d08
  - patching@patching
  - weights@weights
  - d01@d01
  - d07@d07
  - e6b@e6b
  - d09@d09
  - cm2@cm2
  - cm1@cm1
  - a5@a5
  - ri3b@ri3b
  - _self_

name: all
description: The fifteen, with faith, patching and weights
only: null  # a list of the members to run
