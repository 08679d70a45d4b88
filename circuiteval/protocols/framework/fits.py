"""The record of the fits behind a protocol's figures, under an ablation whose values are fitted."""

from typing import TYPE_CHECKING, cast

import pandas as pd

from circuiteval.circuits import Selection
from circuiteval.core import note
from circuiteval.engine.intervention import EMPTY, Intervention
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Findings
from circuiteval.stats import mean_with_interval

if TYPE_CHECKING:
    from circuiteval.engine.fitted_runner import FittedRunner

FALLING = 0.05  # a fit is unfinished if the KL falls by this share over the last quarter of its steps
NEGLIGIBLE = 1e-3  # nats


def record_fits(context: RunContext, findings: Findings) -> None:
    """Add tables of the fits that the protocol used, and a caveat for any that is unfinished or did harm."""
    summary = []
    curves = []
    falling = []
    for graph, fitter in context.fitters.items():
        on = context.subset
        sample = context.sample.only(context.subset)
        runner = cast("FittedRunner", context.runner_for(graph=graph))
        used = list(fitter.used)
        for intervention, name in zip(used, _names(used, context.selection), strict=True):
            fit = fitter.fit(intervention)
            start, late, end = runner.progress_of(intervention, on)
            summary.append(
                {"run": name, "steps": len(fit.losses), "n": len(on)}
                | mean_with_interval("kl_start", start, context.seed, sample)
                | {"kl_late": late.mean()}
                | mean_with_interval("kl", end, context.seed, sample)
            )
            curves.append(pd.DataFrame({"run": name, "step": range(len(fit.losses)), "loss": fit.losses}))
            if (late - end).mean() > max(FALLING * late.mean(), NEGLIGIBLE):
                falling.append(f"{name}: {late.mean():.3g} to {end.mean():.3g}")
            if (end - start).mean() > NEGLIGIBLE:
                note(
                    f"The fit made the held-out KL worse ({name}: {start.mean():.3g} to {end.mean():.3g}). "
                    "Lower ablation.learning_rate, or fit on more prompts."
                )
    if summary:
        findings.tables |= {"fits": pd.DataFrame(summary), "fit_losses": pd.concat(curves, ignore_index=True)}
    if falling:
        note(
            f"The held-out KL was still falling in the last quarter of a fit ({'; '.join(falling[:3])}), so these "
            "aren't the best constants yet. Raise ablation.steps."
        )


def _names(interventions: list[Intervention], circuit: Selection) -> list[str]:
    others = dict.fromkeys(each.selection for each in interventions if each.selection and each.selection != circuit)
    suffixes: dict[Selection | None, str] = {
        selection: f" of other set {number}" for number, selection in enumerate(others, 1)
    }
    return ["empty" if each == EMPTY else each.kind.value + suffixes.get(each.selection, "") for each in interventions]
