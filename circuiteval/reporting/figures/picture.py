"""A report's pictures, and their gallery for the page, for a paper and for a notebook."""

from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Generic, Literal, NamedTuple, TypeVar
from urllib.parse import quote

from matplotlib.figure import Figure

from circuiteval.core import printable
from circuiteval.reporting.console import warn
from circuiteval.reporting.figures.style import WIDTH, as_png, shared_style
from circuiteval.results.views import Figures

# Each has its own colour and its own kind of underline.
Mark = Literal["good", "doubtful", "bad"]
T = TypeVar("T")
PIXELS_PER_INCH = 96  # of CSS


class Span(NamedTuple):
    """Plain text: the page escapes it. `label` is printed after it, and says what the mark means."""

    text: str
    mark: Mark | None = None
    label: str = ""


class Passage(NamedTuple):
    heading: str
    spans: Sequence[Span]


@dataclass(frozen=True)
class Picture:
    """A plot, or text with marked stretches."""

    name: str  # a plot is saved as figures/NAME.svg, so it is unique
    title: str
    caption: str  # how to read it; also a plot's alt text
    content: Figure | Sequence[Passage]
    case: tuple[str, int] | None = None  # the follow-up that it shows: a protocol, and its flag's `case`
    legend: str = ""  # what its marks mean, where a page says that once for several pictures
    graphviz: str | None = None  # of a diagram, which is then saved as figures/NAME.gv and as a PDF too
    with_previous: bool = False  # whether it stays beside the picture before it, if that leads the page

    @property
    def full_caption(self) -> str:
        """The title, caption and legend together, for a plot that stands alone."""
        stop = "" if self.title.endswith("?") else "."
        title = "" if self.caption.startswith(self.title) else self.title + stop
        return " ".join(filter(None, [title, self.caption, self.legend]))

    @property
    def file_stem(self) -> str:
        """A safe name for its file. A metric's id may hold a user's text, and LaTeX takes % for a comment."""
        return quote(self.name, safe="").replace("%", "+").replace("~", "+7E")


Maker = Callable[[], Iterable[Picture]]  # draws its pictures when it is called


@dataclass
class Gallery(Generic[T]):
    """Pictures, and a message for each that couldn't be made."""

    plots: list[tuple[Picture, T]]  # each with its rendering
    texts: list[Picture]
    problems: list[str]

    def of(self, cases: Collection[object]) -> "Gallery[T]":
        """Return the pictures of these follow-ups."""
        return self._where(lambda picture: picture.case in cases, [])

    def without(self, cases: Collection[object]) -> "Gallery[T]":
        return self._where(lambda picture: picture.case not in cases, self.problems)

    def split_first(self) -> "tuple[Gallery[T], Gallery[T]]":
        """Return its first plot with any that goes with it, and all the rest."""
        first = 1 + sum(picture.with_previous for picture, _ in self.plots[1:2])
        return Gallery(self.plots[:first], [], []), Gallery(self.plots[first:], self.texts, self.problems)

    def _where(self, wanted: Callable[[Picture], bool], problems: list[str]) -> "Gallery[T]":
        return Gallery([each for each in self.plots if wanted(each[0])], list(filter(wanted, self.texts)), problems)


def gallery_of(makers: Iterable[Maker], render: Callable[[Figure], T]) -> Gallery[T]:
    """Make and render the pictures. A maker that fails gives a warning, and doesn't stop the others."""
    gallery: Gallery[T] = Gallery([], [], [])
    with shared_style():
        for maker in makers:
            try:
                for picture in maker():
                    if isinstance(picture.content, Figure):
                        gallery.plots.append((picture, render(picture.content)))
                    else:
                        gallery.texts.append(picture)
            except Exception as error:
                gallery.problems.append(f"A figure couldn't be made ({type(error).__name__}: {error}).")
                warn(gallery.problems[-1])
    return gallery


class NotebookFigures(Figures):
    """Figures that a notebook shows side by side, each with its caption."""

    def __init__(self, makers: Iterable[Maker]) -> None:
        plots = gallery_of(makers, lambda figure: figure).plots
        super().__init__((picture.name, figure) for picture, figure in plots)
        self.captions = {picture.name: picture.full_caption for picture, _ in plots}

    def _repr_html_(self) -> str:
        shown = [
            f'<figure style="margin: 8px; width: {WIDTH * PIXELS_PER_INCH:.0f}px">'
            f'<img alt="{escape(name)}" width="100%" src="data:image/png;base64,{b64encode(as_png(figure)).decode()}">'
            f"<figcaption><code>{escape(name)}</code> <small>{escape(printable(self.captions.get(name, '')))}</small>"
            "</figcaption></figure>"
            for name, figure in self.items()
        ]
        body = "".join(shown) or "This result has no figures."
        return f'<div class="tex2jax_ignore mathjax_ignore" style="display: flex; flex-wrap: wrap">{body}</div>'
