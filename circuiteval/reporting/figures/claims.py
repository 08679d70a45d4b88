"""The figure that decides each claim, against its threshold and the random sets."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import GREEN, INK, RED
from circuiteval.reporting.figures.track import LEGEND, Scale, draw_track, new_tracks
from circuiteval.reporting.prose.sweep_view import tail
from circuiteval.results import Claim, Result
from circuiteval.results.claim_words import CLAIMS
from circuiteval.results.sweep import Sweep

ROW_HEIGHT = 0.62  # inches
SWEEP_ROW_HEIGHT = 0.38
MOST_SETTINGS = 8  # so that the picture fits on the page's first screen
LONGEST_LABEL = 26
COLOURS = {"supported": GREEN, "not_supported": RED}


def of_run(result: Result) -> Iterator[Picture]:
    drawn = [(claim, claim.figure) for claim in result.claims if claim.figure]
    if not drawn:
        return
    figure, axes = new_tracks(len(drawn), ROW_HEIGHT)
    for y, (claim, test) in enumerate(drawn):
        scale = Scale.around([test])
        axes.text(0, y + 0.2, f"{claim.name.capitalize()}: {CLAIMS[claim.name].figure}", va="center", size=8.5)
        _draw_outcome(axes, y + 0.2, claim)
        draw_track(axes, y + 0.5, 0.26, test, scale)
        scale.label(axes, y + 0.68, [test])
    yield Picture("claims", "The figure behind each claim", LEGEND, figure)


def of_sweep(sweep: Sweep) -> Iterator[Picture]:
    """Draw the first claim that was tested, under each setting."""
    every = [(setting, claim) for setting, claims in sweep.claims for claim in claims]
    tested = [(setting, claim, claim.figure) for setting, claim in every if claim.figure]
    if not tested:
        return
    name = tested[0][1].name
    alike = [each for each in tested if each[1].name == name]
    drawn = alike[:MOST_SETTINGS]
    figure, axes = new_tracks(len(drawn) + 0.6, SWEEP_ROW_HEIGHT)
    tests = [test for _, _, test in drawn]
    scale = Scale.around(tests)
    for y, (setting, claim, test) in enumerate(drawn):
        axes.text(0, y + 0.3, tail(", ".join(setting), LONGEST_LABEL) or "all jobs", va="center", size=8.5)
        _draw_outcome(axes, y + 0.3, claim)
        draw_track(axes, y + 0.74, 0.38, test, scale)
    scale.label(axes, len(drawn) + 0.05, tests)
    cut = f" These are the first {len(drawn)} of {len(alike)} settings." if len(drawn) < len(alike) else ""
    yield Picture("claims", f"{name.capitalize()}: {CLAIMS[name].figure}", LEGEND + cut, figure)


def _draw_outcome(axes: Axes, y: float, claim: Claim) -> None:
    colour = COLOURS.get(claim.outcome, INK)
    axes.text(1, y, claim.outcome.replace("_", " "), ha="right", va="center", color=colour, size=8.5)
