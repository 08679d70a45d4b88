from functools import partial

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.protocols import Findings, RunContext, RunKind, Runs, Schema, SettingsWords, TableFigure, ablated_spec
from circuiteval.results.metric import NON_NEGATIVE, UNIT, Threshold
from circuiteval.stats import Resample, ratio

NEAR_CHANCE = 0.6  # below this accuracy, good calibration shows nothing


class Settings(Schema):
    ece: float
    ece_ratio: float
    bins: int = Field(ge=1, le=1000)


def confidence(ld: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.abs(ld)))


def in_bins(ld: np.ndarray, bins: int) -> np.ndarray:
    """Tell which bin each confidence is in, [prompt, bin]. The last bin includes 1."""
    return np.minimum((confidence(ld) * bins).astype(int), bins - 1)[:, None] == np.arange(bins)


def ece(ld: np.ndarray, bins: int, resample: Resample) -> np.ndarray:
    """Return the expected calibration error."""
    return np.abs(resample.mean(in_bins(ld, bins) * ((ld > 0) - confidence(ld))[:, None])).sum(axis=1)


def ece_ratio(bins: int, runs: Runs, resample: Resample) -> np.ndarray:
    return ratio(ece(runs.circuit["ld"], bins, resample), ece(runs.full["ld"], bins, resample))


def brier(ld: np.ndarray) -> np.ndarray:
    return ((ld > 0) - confidence(ld)) ** 2


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    evidence = context.compare(RunKind.CIRCUIT)
    bins = settings.bins
    full = evidence.own.full["ld"]
    no_error = "The full model's ECE is about 0, so there is no ratio. Use harder prompts."
    findings.compare("D06.calibration_ece", lambda runs, resample: ece(runs.circuit["ld"], bins, resample), evidence)
    findings.compare("D06.ece_ratio", partial(ece_ratio, bins), evidence, why_undefined=no_error)
    findings.estimate("D06.ece_full", partial(ece, full, bins), context.sample)
    accuracy = findings.compare("D06.accuracy", lambda runs, resample: resample.mean(runs.circuit["ld"] > 0), evidence)
    findings.mean("D06.accuracy_full", full > 0, context.sample)
    findings.compare("D06.brier", lambda runs, resample: resample.mean(brier(runs.circuit["ld"])), evidence)
    findings.mean("D06.brier_full", brier(full), context.sample)
    if (accuracy.value or 0) < NEAR_CHANCE:
        like_a_coin = f"It passes at an accuracy of {accuracy.value or 0:.2f}. A coin is well calibrated too."
        for gate in [metric for metric in findings.metrics if metric.verdict == "pass"]:
            findings.mark_uninformative(gate.id, like_a_coin)

    findings.tables["reliability"] = pd.DataFrame(
        {
            "run": name,
            "bin_low": index / bins,
            "bin_high": (index + 1) / bins,
            "n": int(inside.sum()),
            "confidence": confidence(ld[inside]).mean(),
            "accuracy": (ld[inside] > 0).mean(),
        }
        for name, ld in (("full", full), ("circuit", evidence.own.circuit["ld"]))
        for index, inside in enumerate(in_bins(ld, bins).T)
        if inside.any()
    )


PROTOCOL = ablated_spec(
    id="d06",
    title="D06: calibration",
    question="Is the circuit alone as confident as it is right?",
    shows="the circuit's confidence between answer and wrong answer matches its accuracy",
    does_not_show="anything about the rest of the vocabulary",
    method="Calibration takes sigmoid(|LD|) as the confidence and LD > 0 as a hit, and gives the expected calibration "
    "error of the circuit-only run over equal-width bins, alone and over the full model's.",
    validity="measurement",
    criterion="M5 calibration",
    run=run,
    settings=Settings,
    gates=lambda s: {"D06.calibration_ece": Threshold(high=s.ece), "D06.ece_ratio": Threshold(high=s.ece_ratio)},
    order=7,
    ranges={"D06.calibration_ece": UNIT, "D06.ece_full": UNIT, "D06.brier*": UNIT, "D06.ece_ratio": NON_NEGATIVE},
    nouns={"D06.calibration_ece": "the error", "D06.ece_ratio": "the ratio"},
    settings_words=SettingsWords(sentences=["We used {bins} bins."], told=["ece"]),
    figures=[TableFigure("reliability", "curves.reliability")],
)
