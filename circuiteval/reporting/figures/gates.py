"""Each gate's value and interval against its threshold and the random sets, and likewise a user's own metrics."""

from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import short
from circuiteval.reporting.figures.track import LEGEND, SCORE_LEGEND, Scale, draw_track, draw_verdict, new_tracks
from circuiteval.reporting.prose import shown_metrics
from circuiteval.results import Metric, Result

MOST_IN_A_PLOT = 7
ROW_HEIGHT = 0.62  # inches
LONGEST_ID = 36


def gates(result: Result) -> Iterator[Picture]:
    drawn = [gate for gate in shown_metrics.with_companions(result.gates, result) if gate.value is not None]
    yield from _tracks(drawn, "gates", "Gates", LEGEND)


def custom(result: Result) -> Iterator[Picture]:
    drawn = [metric for metric in result.metrics if shown_metrics.is_custom(metric) and metric.value is not None]
    yield from _tracks(drawn, "custom", "Custom metrics", SCORE_LEGEND)


def _tracks(drawn: Sequence[Metric], name: str, title: str, legend: str) -> Iterator[Picture]:
    count = ceil(len(drawn) / MOST_IN_A_PLOT)
    for part, rows in enumerate(np.array_split(np.arange(len(drawn)), count) if drawn else [], 1):
        figure, axes = new_tracks(len(rows), ROW_HEIGHT)
        for y, row in enumerate(rows):
            _row(axes, y, drawn[row])
        own = (f"{name}_{part}", f"{title} ({part} of {count})") if count > 1 else (name, title)
        caption = f"{legend} Each row has its own scale." if part == 1 else "Drawn as in the first part."
        yield Picture(*own, caption, figure)


def _row(axes: Axes, y: int, gate: Metric) -> None:
    scale = Scale.around([gate])
    label = short(gate.id, LONGEST_ID) + (" (companion)" if gate.companion_of else "")
    axes.text(0, y + 0.2, label, va="center", weight="bold", size=8.5)
    draw_verdict(axes, y + 0.2, gate)
    draw_track(axes, y + 0.5, 0.26, gate, scale)
    scale.label(axes, y + 0.68, [gate])
