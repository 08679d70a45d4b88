"""Gates, claims and scores, each drawn along a line with its intervals, its threshold and the random sets."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import BLUE, GREEN, GREY, INK, RED, WIDTH, Plot, short
from circuiteval.reporting.prose import formatting, verdict_table
from circuiteval.reporting.prose.sweep_view import Row, tail
from circuiteval.results import Claim, Metric, Result
from circuiteval.results.claims import CLAIMS
from circuiteval.results.sweep import Sweep

VALUE_LEGEND = (
    "The dot is the value, its thick bar the 95% interval over prompts, and its thin bar the one across templates."
)
RANDOM_LEGEND = "Grey ticks are random sets; where they ran on fewer prompts, the diamond is the circuit on those."
SCORE_LEGEND = f"{VALUE_LEGEND} {RANDOM_LEGEND}"  # with no threshold
LEGEND = f"{VALUE_LEGEND} Values in the shaded band, from the black line on, pass. {RANDOM_LEGEND}"
SIGNS = {"pass": "✓", "fail": "✗", "undefined": "?", "info": ""}
COLOURS = {"pass": GREEN, "supported": GREEN, "fail": RED, "not_supported": RED}
BAND = "#cfe9de"
TRACK = "#f2f4f6"
CLEARANCE = 0.1  # between two labels, as a share of the track
MOST_IN_A_PLOT = 7
MOST_SETTINGS = 8  # in the claims' picture, so that it fits on the page's first screen
LONGEST_LABEL = 34


class Track(NamedTuple):
    label: str  # above its left end
    outcome: str  # above its right end
    colour: str  # of the outcome
    metric: Metric | None


def gates(result: Result) -> Iterator[Picture]:
    return _in_parts(verdict_table.with_companions(result.gates, result), "gates", "Gates", LEGEND)


def custom(result: Result) -> Iterator[Picture]:
    return _in_parts(list(filter(verdict_table.is_custom, result.metrics)), "custom", "Custom metrics", SCORE_LEGEND)


def claims(result: Result) -> Iterator[Picture]:
    if tracks := [_of_claim(_claim_title(claim), claim) for claim in result.claims if claim.figure]:
        yield Picture("claims", "The figure behind each claim", LEGEND, _on_own_scales(tracks, "normal"))


def claim_across_sweep(sweep: Sweep) -> Iterator[Picture]:
    """Draw the first claim that was tested, under each setting."""
    tested = [(setting, claim) for setting, found in sweep.claims for claim in found if claim.figure]
    if not tested:
        return
    first = tested[0][1]
    alike = [(setting, claim) for setting, claim in tested if claim.name == first.name]
    tracks = [_of_claim(tail(", ".join(setting), 26) or "all jobs", claim) for setting, claim in alike]
    cut = f" These are the first {MOST_SETTINGS} of {len(tracks)} settings." if tracks[MOST_SETTINGS:] else ""
    yield Picture("claims", _claim_title(first), LEGEND + cut, _on_one_scale(tracks[:MOST_SETTINGS]))


def metric_across_sweep(sweep: Sweep, row: Row) -> Iterator[Picture]:
    if all(metric.value is None for metric in row.metrics):
        return
    tracks = []
    for setting, cell in zip(sweep.settings, row.cells, strict=True):
        label = ", ".join(tail(value, max(8, LONGEST_LABEL // len(setting))) for value in setting) or "all jobs"
        tracks += [_of_metric(label, metric) for metric in cell] or [Track(label, "no result", GREY, None)]
    caption = f"{row.id} by {', '.join(sweep.axes) or 'job'}" + (f": {row.outcome}." if row.outcome else ".")
    yield Picture(row.id, row.id, caption, _on_one_scale(tracks), legend=LEGEND if row.threshold else SCORE_LEGEND)


def _in_parts(metrics: Sequence[Metric], name: str, title: str, legend: str) -> Iterator[Picture]:
    drawn = [metric for metric in metrics if metric.value is not None]
    tracks = [_of_metric(short(m.id, 36) + (" (companion)" if m.companion_of else ""), m) for m in drawn]
    count = ceil(len(tracks) / MOST_IN_A_PLOT)
    for part, rows in enumerate(np.array_split(np.arange(len(tracks)), count) if tracks else [], 1):
        own = (f"{name}_{part}", f"{title} ({part} of {count})") if count > 1 else (name, title)
        caption = f"{legend} Each row has its own scale." if part == 1 else "Drawn as in the first part."
        yield Picture(*own, caption, _on_own_scales([tracks[row] for row in rows], "bold"))


def _of_metric(label: str, metric: Metric) -> Track:
    value = [] if metric.verdict == "undefined" else [formatting.value_of(metric)]
    verdict = [] if metric.verdict == "info" else [f"{SIGNS[metric.verdict]} {formatting.verdict_of(metric)}"]
    return Track(label, "  ".join([*value, *verdict]), COLOURS.get(metric.verdict, INK), metric)


def _of_claim(label: str, claim: Claim) -> Track:
    return Track(label, claim.outcome.replace("_", " "), COLOURS.get(claim.outcome, INK), claim.figure)


def _claim_title(claim: Claim) -> str:
    return f"{claim.name.capitalize()}: {CLAIMS[claim.name].figure}"


class Scale:
    """The map from some tracks' values to places along them, from 0 to 1."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        metrics = [track.metric for track in tracks if track.metric]
        self.bounds = sorted({bound for metric in metrics if metric.passes_at for bound in metric.passes_at.bounds})
        shown: list[float | None] = [*self.bounds]
        for metric in metrics:
            shown += [metric.value, *(metric.ci or ()), *(metric.ci_templates or ())]
            shown += [metric.baseline.circuit_value, *metric.baseline.values] if metric.baseline else []
        values = [value for value in shown if value is not None] or [0.0]
        margin = 0.08 * (max(values) - min(values)) or max(abs(values[0]), 1) / 2
        self.low = min(values) - margin
        self.high = max(values) + margin

    def __call__(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def label(self, axes: Axes, y: float) -> None:
        """Write round values under the track, and the thresholds in bold."""
        placed: list[float] = []
        for value in [*self.bounds, *MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)]:
            x = self(value)
            weight = "bold" if len(placed) < len(self.bounds) and value in self.bounds else "normal"
            if 0.03 < x < 0.97 and all(abs(x - other) > CLEARANCE for other in placed):
                placed.append(x)
                axes.text(x, y, f"{round(value, 12) + 0:.6g}", ha="center", va="top", size=8, weight=weight)


def _on_own_scales(tracks: Sequence[Track], weight: str) -> Figure:
    figure, axes = _labelled(tracks, len(tracks), row_height=0.62, text_at=0.2, weight=weight)
    for y, track in enumerate(tracks):
        scale = Scale([track])
        _draw(axes, y + 0.5, 0.26, track.metric, scale)
        scale.label(axes, y + 0.68)
    return figure


def _on_one_scale(tracks: Sequence[Track]) -> Figure:
    figure, axes = _labelled(tracks, len(tracks) + 0.6, row_height=0.38, text_at=0.3, weight="normal")
    scale = Scale(tracks)
    for y, track in enumerate(tracks):
        _draw(axes, y + 0.74, 0.38, track.metric, scale)
    scale.label(axes, len(tracks) + 0.05)
    return figure


def _labelled(
    tracks: Sequence[Track], rows: float, row_height: float, text_at: float, weight: str
) -> tuple[Figure, Axes]:
    """Return a figure with the tracks' words, in which y counts rows from the top. One Axes for all is far quicker."""
    figure = Plot((WIDTH, row_height * rows))
    axes = figure.add_axes((0.02, 0, 0.96, 1), xlim=(0, 1), ylim=(rows, 0))
    axes.set_axis_off()
    for y, track in enumerate(tracks):
        axes.text(0, y + text_at, track.label, va="center", weight=weight, size=8.5)
        axes.text(1, y + text_at, track.outcome, ha="right", va="center", color=track.colour, size=8.5)
    return figure, axes


def _draw(axes: Axes, y: float, height: float, metric: Metric | None, scale: Scale) -> None:
    if metric is None:
        return
    top = y - height / 2
    bottom = y + height / 2
    axes.fill([0, 1, 1, 0], [top, top, bottom, bottom], color=TRACK, linewidth=0)
    if threshold := metric.passes_at:
        left, right = _ends(threshold.low, threshold.high, scale)
        axes.fill([left, right, right, left], [top, top, bottom, bottom], color=BAND, linewidth=0)
        for bound in threshold.bounds:
            axes.plot([scale(bound)] * 2, [top, bottom], color=INK, linewidth=1.3)
    if metric.value is None:
        return
    if random := metric.baseline:
        ticks = [scale(value) for value in random.values]
        axes.plot(ticks, [y] * len(ticks), "|", color=GREY, markersize=8, alpha=0.7)
        if random.circuit_value is not None and formatting.is_on_subset(random, metric):
            axes.plot(scale(random.circuit_value), y, "D", color=BLUE, markerfacecolor="white", markersize=5.5)
    if metric.ci_templates:
        axes.plot(_ends(*metric.ci_templates, scale), [y, y], "|-", color=BLUE, linewidth=0.8, markersize=4)
    if metric.ci:
        axes.plot(_ends(*metric.ci, scale), [y, y], color=BLUE, linewidth=2.2, solid_capstyle="butt")
    axes.plot(scale(metric.value), y, "o", color=BLUE, markeredgecolor="white", markeredgewidth=0.6, markersize=7)


def _ends(low: float | None, high: float | None, scale: Scale) -> tuple[float, float]:
    """Return where an interval lies on the track. An open end runs to the edge."""
    return 0 if low is None else scale(low), 1 if high is None else scale(high)
