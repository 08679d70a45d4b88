"""The look that all plots share. They are narrow, so that a phone shows their text at a legible size."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from io import BytesIO, StringIO
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter

from circuiteval.core import printable

WIDTH = 4.2  # inches
ROW = 0.2  # inches for one labelled row
LABEL = 24  # characters
SCREEN_DPI = 192  # sharp on a dense screen
PRINT_DPI = 300  # for the few parts that are rasterised
MISSING_GLYPH = "Glyph .* missing from font|Matplotlib currently does not support"

# Okabe and Ito's colours, which readers with colour blindness tell apart.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#007a5a"
RED = "#c24a00"
PURPLE = "#cc79a7"
INK = "#1c2128"
GREY = "#737b85"
PALE = "#e4e7eb"

# For `plot` and `errorbar`: series differ in marker and dashes as well as in colour.
SERIES: tuple[dict[str, Any], ...] = (
    {"color": BLUE, "marker": "o", "linestyle": "-"},
    {"color": ORANGE, "marker": "s", "linestyle": "--"},
    {"color": GREY, "marker": "^", "linestyle": ":"},
    {"color": GREEN, "marker": "D", "linestyle": "-."},
    {"color": PURPLE, "marker": "v", "linestyle": (0, (5, 1, 1, 1, 1, 1))},
)

SETTINGS = {
    "text.parse_math": False,  # a dollar sign in a prompt is a dollar sign
    "svg.fonttype": "none",  # text stays text, in any script
    "svg.hashsalt": "circuiteval",  # the same result gives the same file
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
    "ps.fonttype": 42,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": PALE,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
}


def shared_style() -> AbstractContextManager[None]:
    """Apply the shared style, whatever the user's matplotlibrc says."""
    return matplotlib.style.context(["default", SETTINGS])


class Plot(Figure):
    """A figure that keeps the shared style wherever it is drawn. Matplotlib makes ticks and picks fonts only then."""

    def draw(self, renderer: RendererBase) -> None:
        with shared_style(), _missing_glyphs_as_code_points(self):
            super().draw(renderer)

    def get_tightbbox(self, *arguments: Any, **options: Any) -> Any:
        with shared_style(), _missing_glyphs_as_code_points(self):
            return super().get_tightbbox(*arguments, **options)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        saving = {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key.startswith("savefig.")}
        with shared_style(), matplotlib.rc_context(saving):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """Render it for a notebook, which shows a plain `Figure` only once pyplot has been used."""
        return as_png(self), {"width": round(self.get_figwidth() * SCREEN_DPI / 2)}


@contextmanager
def _missing_glyphs_as_code_points(figure: Figure) -> Iterator[None]:
    """Draw code points where the font would draw boxes. An SVG keeps its text, since the browser has more fonts."""
    with ExitStack() as undo:
        if figure.canvas.get_default_filetype() != "svg":
            for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
                formatter = axis.get_major_formatter()
                labels = formatter.format_ticks(list(axis.get_majorticklocs()))
                if (spelled := list(map(with_code_points, labels))) != labels:
                    undo.callback(setattr, axis.major, "formatter", formatter)
                    axis.major.formatter = FixedFormatter(spelled)
            for text in figure.findobj(Text):
                undo.callback(text.set_text, text.get_text())
                text.set_text(with_code_points(text.get_text()))
        yield


def with_code_points(text: str) -> str:
    if text.isascii():
        return text
    font = get_font(findfont("DejaVu Sans"))
    spelled = "".join(c if c.isascii() or font.get_char_index(ord(c)) else f"U+{ord(c):04X}" for c in text)
    return text if spelled == text else short(spelled, max(len(text), LABEL))


def new_figure(height: float) -> Figure:
    return Plot((WIDTH, height), layout="constrained")


def new_plot(height: float = 2.8) -> tuple[Figure, Axes]:
    figure = new_figure(height)
    return figure, figure.add_subplot()


def short(text: object, most: int = LABEL) -> str:
    """Return a user's text as a label: one line of at most `most` characters."""
    line = printable(text).replace("\n", "\\n")
    return line if len(line) <= most else f"{line[: most - 1]}…"


def as_svg(figure: Figure) -> str:
    for text in figure.findobj(Text):
        text.set_text(printable(text.get_text()))  # XML has no control characters
    drawn = StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", MISSING_GLYPH)  # the browser draws the text, with its own fonts
        figure.savefig(drawn, format="svg", metadata={"Date": None, "Creator": None})
    return drawn.getvalue()


def as_pdf(figure: Figure) -> bytes:
    drawn = BytesIO()
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(drawn, format="pdf", dpi=PRINT_DPI, metadata={"CreationDate": None})
    return drawn.getvalue()


def as_png(figure: Figure) -> bytes:
    drawn = BytesIO()
    figure.savefig(drawn, format="png", dpi=SCREEN_DPI)
    return drawn.getvalue()
