"""The figure that decides each claim, against its threshold and the random sets."""

from collections.abc import Iterator, Sequence

from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import GREEN, INK, RED, new_figure
from circuiteval.reporting.figures.track import KEY, Scale, draw_track
from circuiteval.reporting.prose.sweep_view import tail
from circuiteval.results import Claim, Result
from circuiteval.results.sweep import Sweep

ROW_HEIGHT = 0.62  # inches
ROW_OF_SWEEP = 0.38
MOST_SETTINGS = 8  # so that the picture fits on the page's first screen
LONGEST_LABEL = 26
FIGURES = {
    "sufficient": "faithfulness",
    "necessary": "damage",
    "general": "padded faithfulness",
    "parsimonious": "faithfulness for its size",
}
COLOURS = {"supported": GREEN, "not_supported": RED}


def of_run(result: Result) -> Iterator[Picture]:
    drawn = [(claim, claim.figure) for claim in result.claims if claim.figure]
    if not drawn:
        return
    figure = new_figure(ROW_HEIGHT * len(drawn), constrained=False)
    axes = figure.add_axes((0.02, 0, 0.96, 1), xlim=(0, 1), ylim=(len(drawn), 0))
    axes.set_axis_off()
    for y, (claim, test) in enumerate(drawn):
        scale = Scale.around([test])
        axes.text(0, y + 0.2, f"{claim.name.capitalize()}: {FIGURES[claim.name]}", va="center", size=8.5)
        axes.text(1, y + 0.2, _outcome(claim), ha="right", va="center", color=_colour(claim), size=8.5)
        draw_track(axes, y + 0.5, 0.26, test, scale)
        scale.label(axes, y + 0.68, [test])
    yield Picture("claims", "The figure behind each claim", KEY, figure)


def of_sweep(sweep: Sweep) -> Iterator[Picture]:
    """The first claim that was tested, under each setting."""
    every = [(setting, claim) for setting, claims in sweep.claims for claim in claims]
    tested = [(setting, claim, claim.figure) for setting, claim in every if claim.figure]
    if not tested:
        return
    name = tested[0][1].name
    alike = [each for each in tested if each[1].name == name]
    drawn = alike[:MOST_SETTINGS]
    figure = new_figure(ROW_OF_SWEEP * (len(drawn) + 0.6), constrained=False)
    axes = figure.add_axes((0.02, 0, 0.96, 1), xlim=(0, 1), ylim=(len(drawn) + 0.6, 0))
    axes.set_axis_off()
    tests = [test for _, _, test in drawn]
    scale = Scale.around(tests)
    for y, (setting, claim, test) in enumerate(drawn):
        axes.text(0, y + 0.3, _label(setting), va="center", size=8.5)
        axes.text(1, y + 0.3, _outcome(claim), ha="right", va="center", color=_colour(claim), size=8.5)
        draw_track(axes, y + 0.74, 0.38, test, scale)
    scale.label(axes, len(drawn) + 0.05, tests)
    cut = f" These are the first {len(drawn)} of {len(alike)} settings." if len(drawn) < len(alike) else ""
    yield Picture("claims", f"{name.capitalize()}: {FIGURES[name]}", KEY + cut, figure)


def _label(setting: Sequence[str]) -> str:
    return tail(", ".join(setting), LONGEST_LABEL) or "all jobs"


def _outcome(claim: Claim) -> str:
    return claim.outcome.replace("_", " ")


def _colour(claim: Claim) -> str:
    return COLOURS.get(claim.outcome, INK)
