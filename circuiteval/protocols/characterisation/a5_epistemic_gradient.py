from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core.schema import UserPath
from circuiteval.protocols import Comparison, Findings, RunContext, Schema, SettingsWords, TableFigure, Threshold
from circuiteval.protocols.characterisation import heads
from circuiteval.protocols.framework.corpora import encode_texts, read_lines
from circuiteval.stats import Resample, Sample, mean_with_interval


class Settings(Schema):
    threshold: float
    openings: list[str] = Field(min_length=2)
    controls: list[str]
    statements: UserPath | None


def with_openings(statements: Sequence[str], openings: Sequence[str]) -> list[str]:
    """Return each statement after each opening. After an empty opening, it is capitalised."""
    return [f"{each} {text}" if each else text[0].upper() + text[1:] for text in statements for each in openings]


def read_inputs(context: RunContext, settings: Settings) -> list[str]:
    """Return the statements, and refuse any that is too long for the model with an opening."""
    statements = read_lines(settings.statements, "a5_statements.txt")
    encode_texts(with_openings(statements, settings.openings), context.tokenizer)
    return statements


def controls_for(context: RunContext, settings: Settings) -> list[str] | None:
    """Return, for each opening, the first unused control with as many tokens. None if an opening has none."""
    spare = ["", *settings.controls]
    chosen = []
    for opening in settings.openings:
        length = len(context.tokenizer.pieces(opening))
        alike = [each for each in spare if len(context.tokenizer.pieces(each)) == length]
        if not alike:
            return None
        chosen.append(alike[0])
        spare.remove(alike[0])
    return chosen


def rising(activation: np.ndarray, resample: Resample) -> np.ndarray:
    """Return the share of adjacent levels between which the activation rises, over all statements."""
    return resample.mean((np.diff(activation, axis=1) > 0).mean(axis=1))


def slope(activation: np.ndarray, resample: Resample) -> np.ndarray:
    """Return the slope of the least-squares line of activation on level."""
    level = np.arange(activation.shape[1]) - (activation.shape[1] - 1) / 2
    return resample.mean(activation @ level) / (level @ level)


def rising_means(activation: np.ndarray, resample: Resample) -> np.ndarray:
    """Return the share of adjacent levels between which the mean activation rises."""
    return (resample.mean(np.diff(activation, axis=1)) > 0).mean(axis=1)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    statements = read_inputs(context, settings)
    n = len(statements)
    sample = Sample.of_texts(statements)

    def measured(openings: Sequence[str]) -> Comparison[np.ndarray]:
        """Read each set's activations, as [statement, level]."""
        z = heads.read_texts(context, with_openings(statements, openings)).mean_abs_z
        return heads.for_each_set(context, lambda each: heads.in_set(z, each).mean(axis=1).reshape(n, -1), sample)

    evidence = measured(settings.openings)
    gate = findings.compare("A5.epistemic_gradient", rising, evidence)
    findings.compare("A5.gradient_slope", slope, evidence)
    findings.compare("A5.rising_means", rising_means, evidence, smooth=False)
    series = {"epistemic": (settings.openings, evidence.own)}
    if controls := controls_for(context, settings):
        control = measured(controls)
        series["control"] = controls, control.own
        share = findings.compare("A5.control_gradient", rising, control).value or 0
        if gate.verdict == "pass" and share >= settings.threshold:
            why = f"Openings that aren't epistemic pass too ({share:.2f}), so length may explain it."
            findings.mark_uninformative(gate.id, why)
    else:
        findings.undefined("A5.control_gradient", "No control has as many tokens as an opening. Add to A5's controls.")

    findings.tables["levels"] = pd.DataFrame(
        {"series": name, "level": level, "opening": opening}
        | mean_with_interval("activation", activation[:, level], context.seed, sample)
        for name, (openings, activation) in series.items()
        for level, opening in enumerate(openings)
    )
    levels = {f"level_{level}": column for level, column in enumerate(evidence.own.T)}
    findings.tables["statements"] = pd.DataFrame({"statement": statements, **levels})


PROTOCOL = heads.protocol_spec(
    id="a5",
    title="A5: epistemic gradient",
    question="Does the circuit's activation rise with the speaker's commitment?",
    shows="the circuit responds in a graded way to epistemic commitment",
    does_not_show="that it uses that response",
    method="The epistemic gradient is the share of adjacent levels of commitment, over all statements, between which "
    "the mean absolute output of the circuit's heads at the last token strictly rises.",
    validity="internal",
    criterion="minimal-pair gradient",
    version=2,
    run=run,
    settings=Settings,
    gates=lambda s: {"A5.epistemic_gradient": Threshold(s.threshold)},
    check=read_inputs,
    order=17,
    nouns={"A5.epistemic_gradient": "the gradient"},
    settings_words=SettingsWords(
        sentences=[
            "The levels were the openings {openings}. Each one's control was the first of these with as many tokens: "
            "{controls}.",
            "The statements came from {statements:file}.",
        ]
    ),
    figures=[TableFigure("levels", "curves.epistemic_gradient")],
)
