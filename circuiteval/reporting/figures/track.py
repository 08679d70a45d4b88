"""One metric drawn along a line. All tracks of a plot share one Axes, which is far quicker than one each."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from circuiteval.reporting.figures.style import BLUE, GREEN, GREY, INK, RED, new_figure
from circuiteval.reporting.prose import formatting
from circuiteval.results import Metric

VALUE_LEGEND = (
    "The dot is the value, its thick bar the 95% interval over prompts, and its thin bar the one across templates."
)
RANDOM_LEGEND = "Grey ticks are random sets; where they ran on fewer prompts, the diamond is the circuit on those."
SCORE_LEGEND = f"{VALUE_LEGEND} {RANDOM_LEGEND}"  # with no threshold
LEGEND = f"{VALUE_LEGEND} Values in the shaded band, from the black line on, pass. {RANDOM_LEGEND}"
SIGNS = {"pass": "✓", "fail": "✗", "undefined": "?", "info": ""}
COLOURS = {"pass": GREEN, "fail": RED}
BAND = "#cfe9de"
TRACK = "#f2f4f6"
CLEARANCE = 0.1  # between two labels, as a share of the track


@dataclass(frozen=True)
class Scale:
    """The map from a metric's values to places on a track, which runs from 0 to 1."""

    low: float
    high: float

    @classmethod
    def around(cls, metrics: Sequence[Metric]) -> "Scale":
        shown: list[float | None] = []
        for metric in metrics:
            shown += [metric.value, *(metric.ci or ()), *(metric.ci_templates or ()), *_bounds(metric)]
            for random in metric.baselines[:1]:
                shown += [random.circuit_value, *random.values]
        values = [value for value in shown if value is not None] or [0.0]
        low = min(values)
        high = max(values)
        margin = 0.08 * (high - low) or max(abs(low), 1) / 2
        return cls(low - margin, high + margin)

    def __call__(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def label(self, axes: Axes, y: float, metrics: Sequence[Metric]) -> None:
        """Write round values under the track, and the thresholds in bold."""
        bounds = sorted({bound for metric in metrics for bound in _bounds(metric)})
        placed: list[float] = []
        for value in [*bounds, *MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)]:
            x = self(value)
            is_bound = len(placed) < len(bounds) and value in bounds
            if 0.03 < x < 0.97 and all(abs(x - other) > CLEARANCE for other in placed):
                placed.append(x)
                weight = "bold" if is_bound else "normal"
                axes.text(x, y, f"{round(value, 12) + 0:.6g}", ha="center", va="top", size=8, weight=weight)


def new_tracks(rows: float, row_height: float) -> tuple[Figure, Axes]:
    """Return a figure and its bare Axes, in which x runs from 0 to 1 and y counts rows from the top."""
    figure = new_figure(row_height * rows, constrained=False)
    axes = figure.add_axes((0.02, 0, 0.96, 1), xlim=(0, 1), ylim=(rows, 0))
    axes.set_axis_off()
    return figure, axes


def draw_verdict(axes: Axes, y: float, metric: Metric) -> None:
    value = [] if metric.verdict == "undefined" else [formatting.value_of(metric)]
    verdict = [] if metric.verdict == "info" else [f"{SIGNS[metric.verdict]} {formatting.verdict_of(metric)}"]
    colour = COLOURS.get(metric.verdict, INK)
    axes.text(1, y, "  ".join([*value, *verdict]), ha="right", va="center", color=colour, size=8.5)


def draw_track(axes: Axes, y: float, height: float, metric: Metric, scale: Scale) -> None:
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
    for random in metric.baselines[:1]:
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


def _bounds(metric: Metric) -> list[float]:
    return metric.passes_at.bounds if metric.passes_at else []
