"""Each gate's value and interval against its threshold and the random sets, and likewise a user's own metrics."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import new_figure, short
from circuiteval.reporting.figures.track import KEY, SCORE_KEY, Scale, draw_track, draw_verdict
from circuiteval.reporting.prose import formatting
from circuiteval.results import Metric, Result

MOST_IN_A_PLOT = 7
ROW_HEIGHT = 0.62  # inches
LONGEST_ID = 36


def gates(result: Result) -> Iterator[Picture]:
    drawn = [gate for gate in formatting.with_companions(result.gates, result) if gate.value is not None]
    yield from _tracks(drawn, "gates", "Gates", KEY)


def custom(result: Result) -> Iterator[Picture]:
    drawn = [metric for metric in result.metrics if formatting.is_custom(metric) and metric.value is not None]
    yield from _tracks(drawn, "custom", "Custom metrics", SCORE_KEY)


def _tracks(drawn: Sequence[Metric], name: str, title: str, key: str) -> Iterator[Picture]:
    count = -(-len(drawn) // MOST_IN_A_PLOT)
    for part, rows in enumerate(np.array_split(np.arange(len(drawn)), count) if drawn else [], 1):
        figure = new_figure(ROW_HEIGHT * len(rows), constrained=False)
        axes = figure.add_axes((0.02, 0, 0.96, 1), xlim=(0, 1), ylim=(len(rows), 0))
        axes.set_axis_off()
        for y, row in enumerate(rows):
            _row(axes, y, drawn[row])
        own = (f"{name}_{part}", f"{title} ({part} of {count})") if count > 1 else (name, title)
        caption = f"{key} Each row has its own scale." if part == 1 else "Drawn as in the first part."
        yield Picture(*own, caption, figure)


def _row(axes: Axes, y: int, gate: Metric) -> None:
    scale = Scale.around([gate])
    label = short(gate.id, LONGEST_ID) + (" (companion)" if gate.companion_of else "")
    axes.text(0, y + 0.2, label, va="center", weight="bold", size=8.5)
    draw_verdict(axes, y + 0.2, gate)
    draw_track(axes, y + 0.5, 0.26, gate, scale)
    scale.label(axes, y + 0.68, [gate])
