"""Checking a score on this model: how well does it tell famous facts from obscure ones?"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from circuiteval.protocols import Findings
from circuiteval.stats import Resample, Sample, ratio, with_interval

FAMOUS = "famous"
OBSCURE = "obscure"
FEWEST = 2  # facts of each kind, since one fact alone would be in every resample


def is_famous_or_obscure(fame: str) -> bool:
    return fame.lower() in (FAMOUS, OBSCURE)


def auroc(values: np.ndarray, famous: np.ndarray, resample: Resample) -> np.ndarray:
    """Return the chance that a famous fact scores above an obscure one, in each resample. A tie counts half."""
    order = np.argsort(values)
    starts = np.unique(values[order], return_index=True)[1]
    high, low = (np.add.reduceat((resample.counts * side)[:, order], starts, axis=1) for side in (famous, ~famous))
    return ratio((high * (low.cumsum(axis=1) - low / 2)).sum(axis=1), high.sum(axis=1) * low.sum(axis=1))


def report_fame(findings: Findings, facts: pd.DataFrame, counted_by: Mapping[str, str]) -> None:
    """Report each score's AUROC. `counted_by` maps a score's column to the column that marks the facts in its mean."""
    if not facts["fame"].astype(bool).any():
        return
    compared = facts[facts["fame"].map(is_famous_or_obscure)]
    rows = []
    for score, counts in counted_by.items():
        scored = compared.dropna(subset=score)
        for among, some in ((counts, scored[scored[counts]]), ("all", scored)):
            values = some[score].to_numpy(float)
            famous = (some["fame"].str.lower() == FAMOUS).to_numpy(bool)
            sizes = f"{famous.sum()} {FAMOUS} and {(~famous).sum()} {OBSCURE} facts"
            too_few = min(famous.sum(), (~famous).sum()) < FEWEST
            undefined_reason = f"There are {sizes}, and {FEWEST} of each are needed." if too_few else None
            statistic = partial(auroc, values, famous)
            sample = Sample.of_texts(some["prompt"]).within(famous)
            if among != "all":
                metric_id = f"{findings.protocol}.{score}_auroc"
                note = f"Of {sizes}; 0.5 is chance."
                findings.estimate(
                    metric_id, statistic, sample, smooth=False, undefined_reason=undefined_reason, note=note
                )
            row = {"score": score, "among": among, "n_famous": int(famous.sum()), "n_obscure": int((~famous).sum())}
            row |= {FAMOUS: some[score][famous].mean(), OBSCURE: some[score][~famous].mean()}
            rows.append(row | with_interval("auroc", statistic, sample, findings.seed, undefined_reason))
    findings.tables["fame"] = pd.DataFrame(rows)
