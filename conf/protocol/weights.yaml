name: weights
description: Norms, a classifier and composition scores, from the weights alone
composition_sets: 1000
