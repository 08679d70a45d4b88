"""How `.plot()`, `.to_latex()` and printing reach the reporting package, which this package may not import."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IMPLEMENTATION = "circuiteval.reporting.views"


class Figures(dict[str, "Figure"]):
    """Matplotlib figures by name. `captions` says how to read each."""

    captions: dict[str, str]


class Views(Protocol):
    """What this package needs from above: the views of a `source`, which is a `Result` or a `Sweep`.

    A sweep's views also judge across its jobs, for which they need what the protocols declare.
    """

    def claim_rules(self) -> Mapping[str, Any]: ...

    def metric_ranges(self) -> Mapping[str, tuple[float, float]]: ...

    def figures(self, source: Any) -> Figures: ...

    def latex(self, source: Any, metrics: Sequence[str] | None) -> str: ...

    def text(self, source: Any) -> str: ...

    def one_line(self, source: Any) -> str: ...

    def notebook_html(self, source: Any) -> str: ...


class Viewable:
    """The base class that gives `Result` and `Sweep` their views."""

    def plot(self) -> Figures:
        """Return the report's matplotlib figures by name. They belong to no pyplot window."""
        return views().figures(self)

    def to_latex(self, metrics: Sequence[str] | None = None) -> str:
        """Return a booktabs table of the gates and scores, or of the metrics with these ids."""
        return views().latex(self, metrics)

    def __str__(self) -> str:
        return views().text(self)

    def __repr__(self) -> str:
        return views().one_line(self)

    def _repr_html_(self) -> str:
        return views().notebook_html(self)


def views() -> Views:
    """Return the implementation, which is imported on first use."""
    return cast(Views, import_module(IMPLEMENTATION))
