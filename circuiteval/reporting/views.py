"""The implementation of `results.views.Views`: what `.plot()`, `.to_latex()` and printing return."""

from collections.abc import Sequence

from circuiteval.protocols.framework.registry import claim_rules, metric_ranges  # noqa: F401 (part of the interface)
from circuiteval.reporting.latex.tables import run_tables, sweep_tables
from circuiteval.reporting.terminal.overview import one_line, run_screen, sweep_screen  # noqa: F401 (likewise)
from circuiteval.reporting.terminal.screen import Screen
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep
from circuiteval.results.views import Figures


def figures(source: Result | Sweep) -> Figures:
    # Importing matplotlib is slow, and printing doesn't need it.
    from circuiteval.reporting.figures.makers import makers_for, makers_for_sweep
    from circuiteval.reporting.figures.picture import NotebookFigures

    return NotebookFigures(makers_for_sweep(source) if isinstance(source, Sweep) else makers_for(source))


def latex(source: Result | Sweep, metrics: Sequence[str] | None) -> str:
    return sweep_tables(source, metrics) if isinstance(source, Sweep) else run_tables(source, metrics)


def text(source: Result | Sweep) -> str:
    return _screen(source).text()


def notebook_html(source: Result | Sweep) -> str:
    return _screen(source).html()


def _screen(source: Result | Sweep) -> Screen:
    return sweep_screen(source) if isinstance(source, Sweep) else run_screen(source)
