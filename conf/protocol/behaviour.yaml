defaults:
  - override /circuit@_global_.circuit: none

name: behaviour
description: Can the model do the task at all? Needs no circuit
