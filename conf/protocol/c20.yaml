name: c20
description: Corrupt-restore. Do the circuit's clean outputs bring the behaviour back?
threshold: 0.5
