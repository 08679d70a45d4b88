name: d06
description: Calibration. Is the circuit as confident as it is right?
ece: 0.15
ece_ratio: 2.0
bins: 10
