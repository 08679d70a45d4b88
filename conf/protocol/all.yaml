defaults:
  - faith@faith
  - c20@c20
  - _self_
name: all
description: x
only: null
