"""What an ablation with fitted values adds to a protocol's findings: a record of the fits, and wider intervals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from circuiteval.circuits import Selection
from circuiteval.core import gathered_notes, note
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.intervention import EMPTY, Intervention
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Findings
from circuiteval.protocols.framework.spec import ProtocolSpec
from circuiteval.results import Metric
from circuiteval.results.metric import Ranges, cut_to, range_of
from circuiteval.stats import mean_with_interval
from circuiteval.stats.bootstrap import CRITICAL, finite

if TYPE_CHECKING:
    from circuiteval.engine.intervention_runner import FittedRunner

FALLING = 0.05  # a fit is unfinished if the KL falls by this share over the last quarter of its steps
NEGLIGIBLE = 1e-3  # nats


def record_fits(context: RunContext, findings: Findings) -> None:
    """Add tables of the fits that the protocol used, and a caveat for any that is unfinished or did harm."""
    summary = []
    curves = []
    falling = []
    for graph, fitter in context.fitters.items():
        on = context.subset
        sample = context.sample.only(on)
        runner = cast("FittedRunner", context.runner_for(graph=graph))
        used = list(fitter.used)
        for intervention, name in zip(used, _run_names(used, context.selection), strict=True):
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


def _run_names(interventions: list[Intervention], circuit: Selection) -> list[str]:
    others = dict.fromkeys(each.selection for each in interventions if each.selection and each.selection != circuit)
    suffixes: dict[Selection | None, str] = {each: f" of other set {number}" for number, each in enumerate(others, 1)}
    return ["empty" if each == EMPTY else each.kind.value + suffixes.get(each.selection, "") for each in interventions]


class FitSpread:
    """Widens a protocol's intervals by what its figures owe to the luck of a fit.

    1. Fitted constants are a mean over the last half of the steps. Run the protocol again with each part's mean.
    2. Take each figure's SD over those runs. The parts are dependent, so it isn't divided by the root of their number.
    3. Add 1.96 of that SD to each margin, in squares: in the metrics, in the tables, and in the resamples of `compare`.
    """

    def __init__(self) -> None:
        self._contexts: dict[int, RunContext] = {}  # one for each part, so that protocols share those runs too

    def add_to(self, findings: Findings, context: RunContext, protocol: ProtocolSpec, settings: Any) -> None:
        parts = max((len(each.fit(used).parts) for each in context.fitters.values() for used in each.used), default=0)
        if parts < 2:
            return
        again = [protocol.findings(settings, context.seed) for _ in range(parts)]
        with gathered_notes():  # The first run has said them.
            for part, each in enumerate(again):
                protocol.run(self._context(context, part), settings, each)
        values = pd.DataFrame([{metric.id: metric.value for metric in each.metrics} for each in again], dtype=float)
        spread = values.std().fillna(0)
        findings.metrics = [_widened(metric, spread.get(metric.id, 0), findings.ranges) for metric in findings.metrics]
        for metric_id, own in findings.replicates.items():
            if sd := spread.get(metric_id, 0):
                # Seeded by the spread itself, so that two fits' noises are independent and a run equals itself.
                rng = generator(int(np.float64(sd).view(np.uint64)), Stream.REPLICATES)
                # The jackknife multiplies its values' variance by one less than their number.
                left_out = rng.normal(own.left_out, sd / np.sqrt(max(len(own.left_out) - 1, 1)))
                resampled = rng.normal(own.resampled, sd)
                findings.replicates[metric_id] = replace(own, resampled=resampled, left_out=left_out)
        for title in set(findings.tables).intersection(*(each.tables for each in again)):
            _widen_columns(findings.tables[title], [each.tables[title] for each in again])

    def _context(self, context: RunContext, part: int) -> RunContext:
        own = self._contexts.setdefault(part, replace(context, fitters={}))
        own.fitters.update({graph: fitter.of_part(part) for graph, fitter in context.fitters.items()})
        return own


def _wider_ends(value: Any, low: Any, high: Any, sd: Any) -> tuple[Any, Any]:
    return value - np.hypot(value - low, CRITICAL * sd), value + np.hypot(high - value, CRITICAL * sd)


def _widened(metric: Metric, sd: float, ranges: Ranges) -> Metric:
    if metric.value is None or not sd:
        return metric
    value = metric.value
    ends = range_of(metric.id, metric.ci_method, ranges)
    intervals: dict[str, Any] = {}
    borderline = metric.borderline
    for name in ("ci", "ci_templates"):
        if own := getattr(metric, name):
            low = -np.inf if own[0] is None else own[0]
            high = np.inf if own[1] is None else own[1]
            low, high = cut_to(ends, _wider_ends(value, low, high, sd), value) or (low, high)
            intervals[name] = finite(low), finite(high)
            borderline |= any(low <= bound <= high for bound in (metric.passes_at.bounds if metric.passes_at else ()))
    return replace(metric, borderline=borderline, **intervals)


def _widen_columns(table: pd.DataFrame, again: Sequence[pd.DataFrame]) -> None:
    """Widen a table's intervals in place. It may be sorted by its figures, so rows are matched by their texts."""

    def in_order(each: pd.DataFrame) -> pd.DataFrame:
        return each.sort_values(list(each.select_dtypes(exclude=["number", "bool"]).columns), kind="stable")

    for name in [name for name in table if f"{name}_low" in table]:
        values = pd.DataFrame([in_order(each)[name].to_numpy() for each in again], columns=in_order(table).index)
        low = f"{name}_low"
        high = f"{name}_high"
        table[low], table[high] = _wider_ends(table[name], table[low], table[high], values.std().fillna(0))
