from dataclasses import astuple

import numpy as np


def logit_difference(logits, rows):
    return [each[row["answer_ids"][0]] - each[row["wrong_ids"][0]] for each, row in zip(logits, rows, strict=True)]


def assert_same_figures(ours, theirs):
    def figures(metric):
        random = metric.baseline
        sets = [random.prompts, random.circuit_value, *random.values] if random else []
        controls = astuple(metric.controls)[:1] if ours.controls and theirs.controls else ()
        return [metric.value, *metric.ci, *(metric.ci_templates or ()), metric.n, *sets, *controls]

    np.testing.assert_allclose(figures(ours), figures(theirs), atol=1e-4, rtol=1e-4)
