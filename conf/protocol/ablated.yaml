defaults:
  - faith@faith
  - c20@c20
  - c21@c21
  - d04@d04
  - d05@d05
  - d06@d06
  - d08@d08
  - patching@patching
  - d01@d01
  - d07@d07
  - e6b@e6b
  - d09@d09
  - cm2@cm2
  - _self_

name: ablated
description: Those of all whose figures depend on the ablation
only: null  # a list of the members to run
