name: explain
description: Where each node of a circuit acts and what it attends to, with a diagram
groups: measured  # nodes that act alike; or roles, which takes those of the circuit's file
knockouts: 600  # at most. With more pairs of a node and a position, a gradient estimate chooses which are tried
