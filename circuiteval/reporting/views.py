"""The implementation of `results.views.Views`: what `.plot()`, `.to_latex()` and printing return."""

from collections.abc import Sequence

from circuiteval.reporting.latex.table import run_table, sweep_table
from circuiteval.reporting.terminal.glance import run_glance, run_line, sweep_glance, sweep_line
from circuiteval.reporting.terminal.screen import Screen
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep
from circuiteval.results.views import Figures


def figures(source: Result | Sweep) -> Figures:
    # Importing matplotlib is slow, and printing doesn't need it.
    from circuiteval.reporting.figures import gallery
    from circuiteval.reporting.figures.makers import makers_for, makers_for_sweep

    return gallery.Figures(makers_for_sweep(source) if isinstance(source, Sweep) else makers_for(source))


def latex(source: Result | Sweep, metrics: Sequence[str] | None) -> str:
    return sweep_table(source, metrics) if isinstance(source, Sweep) else run_table(source, metrics)


def text(source: Result | Sweep) -> str:
    return _screen(source).text()


def one_line(source: Result | Sweep) -> str:
    return sweep_line(source) if isinstance(source, Sweep) else run_line(source)


def notebook_html(source: Result | Sweep) -> str:
    return _screen(source).html()


def _screen(source: Result | Sweep) -> Screen:
    return sweep_glance(source) if isinstance(source, Sweep) else run_glance(source)
