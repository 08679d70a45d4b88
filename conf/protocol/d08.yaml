name: d08
description: Description length. Does the circuit explain much for its size?
compression: 3.0
kl: 1.0  # nats
