name: d04
description: Cross-entropy delta. Does removing the circuit cost more than removing the rest?
threshold: 1.0
