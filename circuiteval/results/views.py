"""How `.plot()`, `.to_latex()` and printing reach the reporting package, which this package may not import."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IMPLEMENTATION = "circuiteval.reporting.views"


class Figures(dict[str, "Figure"]):
    """Matplotlib figures by name. `captions` says how to read each."""

    captions: dict[str, str]


class Views(Protocol):
    """The functions that show a `source`, which is a `Result` or a `Sweep`."""

    def figures(self, source: Any) -> Figures: ...

    def latex(self, source: Any, metrics: Sequence[str] | None) -> str: ...

    def text(self, source: Any) -> str: ...

    def one_line(self, source: Any) -> str: ...

    def notebook_html(self, source: Any) -> str: ...


class Viewable:
    """The base class that gives `Result` and `Sweep` their views."""

    def plot(self) -> Figures:
        """Return the report's matplotlib figures by name. They belong to no pyplot window."""
        return _views().figures(self)

    def to_latex(self, metrics: Sequence[str] | None = None) -> str:
        """Return a booktabs table of the gates and scores, or of the metrics with these ids."""
        return _views().latex(self, metrics)

    def __str__(self) -> str:
        return _views().text(self)

    def __repr__(self) -> str:
        return _views().one_line(self)

    def _repr_html_(self) -> str:
        return _views().notebook_html(self)


def _views() -> Views:
    return cast(Views, import_module(IMPLEMENTATION))
