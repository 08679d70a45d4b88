"""How well a score tells famous facts from obscure ones."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from circuiteval.protocols import Findings
from circuiteval.protocols.evals.fact_scans import auroc, report_fame
from circuiteval.stats import Resample


def test_auroc_is_scikit_learns_in_every_resample():
    rng = np.random.default_rng(0)
    values = rng.integers(5, size=30) / 4
    famous = rng.random(30) < 0.6
    counts = rng.integers(4, size=(3, 30))
    expected = [roc_auc_score(famous, values, sample_weight=each) for each in counts]
    np.testing.assert_allclose(auroc(values, famous, Resample(counts)), expected)


def fame_of(fame, known=True):
    findings = Findings("boundary")
    scores = [0.9, 0.4, 0.5, 0.1, 0.2, 1.0]
    facts = pd.DataFrame({"prompt": list("abcdef"), "fame": fame, "score": scores, "known": known})
    report_fame(findings, facts, {"score": "known"})
    return findings


def test_the_auroc_is_over_the_facts_of_the_mean_and_needs_both_kinds():
    findings = fame_of(["famous", "Famous", "obscure", "obscure", "familiar", "obscure"], [*[True] * 5, False])
    assert (findings.get("boundary.score_auroc").value, findings.get("boundary.score_auroc").n) == (0.75, 4)
    assert findings.get("boundary.score_auroc").ci
    assert findings.tables["fame"]["auroc"].tolist() == [0.75, 0.5]
    assert "5 famous and 1 obscure" in fame_of([*["famous"] * 5, "obscure"]).get("boundary.score_auroc").note
    assert fame_of(list("123456")).get("boundary.score_auroc").verdict == "undefined"
    assert not fame_of([""] * 6).metrics
