"""How `.plot()`, `.to_latex()` and printing reach the reporting package, which this package may not import."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Figures(dict[str, "Figure"]):
    """Matplotlib figures by name. `captions` says how to read each."""

    captions: dict[str, str]


class Viewable:
    """The base class that gives `Result` and `Sweep` their views."""

    def plot(self) -> Figures:
        """Return the report's matplotlib figures by name. They belong to no pyplot window."""
        return views().figures(self)

    def to_latex(self, metrics: Sequence[str] | None = None) -> str:
        """Return a booktabs table of the gates and scores, or of the metrics with these ids."""
        return views().latex(self, metrics)

    def __str__(self) -> str:
        return views().screen(self).text()

    def __repr__(self) -> str:
        return views().one_line(self)

    def _repr_html_(self) -> str:
        return views().screen(self).html()


def views() -> ModuleType:
    """Return the module that makes the views, and that gives a sweep the rules which the protocols declare."""
    return import_module("circuiteval.reporting.views")
