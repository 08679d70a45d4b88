"""D01's η²: how much of the circuit's gap from the model depends on the template.

Resampling inflates η² by more than its interval would be wide, so it has a permutation p in place of one.
"""

import math
from functools import partial

import numpy as np
import pandas as pd

from circuiteval.protocols import Findings, Sample
from circuiteval.stats import permutation_p, ratio

ETA, EPSILON, P = IDS = ("C14.eta_squared", "C14.epsilon_squared", "C14.eta_squared_p")
ROW_KEY = ["prompt", "answer", "wrong"]


def eta_squared(template: np.ndarray, values: np.ndarray) -> float:
    """Return the share of the values' variance that lies between templates."""
    values = values - values.mean()
    between = (np.bincount(template, values) ** 2 / np.bincount(template)).sum()
    return float(ratio(between / len(values), values.var()))


def template_effect(faith: Findings | None, absent: str, findings: Findings) -> None:
    """Add η², ε² and their p from FAITH's findings. `absent` says why there are none, if so."""
    if faith is None:
        return _undefined(absent, findings)
    # Without copies, and in an order that the file's rows don't decide.
    prompts = faith.tables["prompts"].sort_values(["template", *ROW_KEY]).drop_duplicates(ROW_KEY)
    template = pd.factorize(prompts["template"])[0]
    change = (prompts["ld_circuit"] - prompts["ld_full"]).to_numpy()
    n = len(prompts)
    k = template.max() + 1
    if not 1 < k < n:
        advice = "It needs two templates or more, and several prompts in one. Give the prompts a template column."
        return _undefined(advice, findings)
    if (faithfulness := faith.get("FAITH.faithfulness")).value is None:
        return _undefined(str(faithfulness.note), findings)
    if math.isnan(eta := eta_squared(template, change)):
        return _undefined("The circuit's LD differs from the model's by the same amount on every prompt.", findings)
    chance = f"Chance alone gives about {(k - 1) / (n - 1):.2f} with {k} templates. {EPSILON} takes that off."
    findings.exact(ETA, eta, n=n, note=chance)
    findings.exact(EPSILON, 1 - (1 - eta) * (n - 1) / (n - k), n=n)
    findings.exact(P, permutation_p(partial(eta_squared, template), change, Sample.of(n), findings.seed), n=n)


def _undefined(reason: str, findings: Findings) -> None:
    for metric_id in IDS:
        findings.undefined(metric_id, reason)
