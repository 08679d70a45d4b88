name: d05
description: Per-token NLL. Where does removing the circuit hurt?
threshold: 0.5  # nats
