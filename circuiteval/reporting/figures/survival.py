"""One gate under each setting of a sweep."""

from collections.abc import Iterator

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import GREY
from circuiteval.reporting.figures.track import LEGEND, SCORE_LEGEND, Scale, draw_track, draw_verdict, new_tracks
from circuiteval.reporting.prose.sweep_view import Row, tail
from circuiteval.results.sweep import Sweep

ROW_HEIGHT = 0.38  # inches
FOOT = 0.6  # rows, for the scale
LONGEST_LABEL = 34


def across_sweep(sweep: Sweep, row: Row) -> Iterator[Picture]:
    if all(metric.value is None for metric in row.metrics):
        return
    cells = zip(sweep.settings, row.cells, strict=True)
    lines = [(setting, metric) for setting, cell in cells for metric in cell or (None,)]
    figure, axes = new_tracks(len(lines) + FOOT, ROW_HEIGHT)
    scale = Scale.around(row.metrics)
    for y, (setting, metric) in enumerate(lines):
        values = [tail(value, max(8, LONGEST_LABEL // len(setting))) for value in setting]
        axes.text(0, y + 0.3, ", ".join(values) or "all jobs", va="center", size=8.5)
        if metric is None:
            axes.text(1, y + 0.3, "no result", ha="right", va="center", color=GREY, size=8.5)
        else:
            draw_verdict(axes, y + 0.3, metric)
            draw_track(axes, y + 0.74, 0.38, metric, scale)
    scale.label(axes, len(lines) + 0.05, row.metrics)
    caption = f"{row.id} by {', '.join(sweep.axes) or 'job'}" + (f": {row.outcome}" if row.outcome else "")
    yield Picture(row.id, row.id, f"{caption}.", figure, legend=LEGEND if row.threshold else SCORE_LEGEND)
