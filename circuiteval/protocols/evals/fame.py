"""How well a score tells famous facts from obscure ones, which shows whether it means anything on this model."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from circuiteval.protocols import Findings
from circuiteval.stats import Resample, Sample, ratio, with_interval

FAMOUS, OBSCURE = "famous", "obscure"
FEWEST = 2  # of each; one fact alone would be in every resample


def is_compared(fame: str) -> bool:
    return fame.lower() in (FAMOUS, OBSCURE)


def auroc(values: np.ndarray, famous: np.ndarray, resample: Resample) -> np.ndarray:
    """The chance that a famous fact scores above an obscure one. A tie counts half."""
    order = np.argsort(values)
    starts = np.unique(values[order], return_index=True)[1]
    high, low = (np.add.reduceat((resample.counts * side)[:, order], starts, axis=1) for side in (famous, ~famous))
    return ratio((high * (low.cumsum(axis=1) - low / 2)).sum(axis=1), high.sum(axis=1) * low.sum(axis=1))


def report_fame(findings: Findings, facts: pd.DataFrame, counted_by: Mapping[str, str]) -> None:
    """`counted_by` names each score's column, with the column that marks the facts of its mean."""
    if not facts["fame"].astype(bool).any():
        return
    compared, rows = facts[facts["fame"].map(is_compared)], []
    for score, counts in counted_by.items():
        scored = compared.dropna(subset=score)
        for among, some in ((counts, scored[scored[counts]]), ("all", scored)):
            values, famous = some[score].to_numpy(float), (some["fame"].str.lower() == FAMOUS).to_numpy(bool)
            sizes = f"{famous.sum()} {FAMOUS} and {(~famous).sum()} {OBSCURE} facts"
            too_few = min(famous.sum(), (~famous).sum()) < FEWEST
            blocked = f"It has {sizes}, and needs {FEWEST} with each `fame`." if too_few else None
            statistic, sample = partial(auroc, values, famous), Sample.of_texts(some["prompt"]).within(famous)
            if among != "all":
                metric_id, note = f"{findings.protocol}.{score}_auroc", f"Of {sizes}; 0.5 is chance."
                findings.estimate(metric_id, statistic, sample, smooth=False, blocked=blocked, note=note)
            row = {"score": score, "among": among, "n_famous": int(famous.sum()), "n_obscure": int((~famous).sum())}
            row |= {FAMOUS: some[score][famous].mean(), OBSCURE: some[score][~famous].mean()}
            rows.append(row | with_interval("auroc", statistic, sample, findings.seed, blocked))
    findings.tables["fame"] = pd.DataFrame(rows)
