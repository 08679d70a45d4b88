"""A picture of a report: a plot, or text with marked stretches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.figure import Figure

# Each has its own colour and its own kind of underline.
Mark = Literal["good", "doubtful", "bad"]


@dataclass(frozen=True)
class Span:
    """Plain text: the page escapes it. `label` is printed after it, and says what the mark means."""

    text: str
    mark: Mark | None = None
    label: str = ""


@dataclass(frozen=True)
class Passage:
    heading: str
    spans: Sequence[Span]


@dataclass(frozen=True)
class Picture:
    name: str  # a plot is saved as figures/NAME.svg, so it is unique and holds no text of the user's
    title: str
    caption: str  # how to read it; also a plot's alt text
    content: Figure | Sequence[Passage]
    case: tuple[str, int] | None = None  # the follow-up that it shows: a protocol, and its flag's `case`
    legend: str = ""  # what its marks mean, where a page says that once for several pictures

    @property
    def full_caption(self) -> str:
        """The title, caption and legend together, for a plot that stands alone."""
        stop = "" if self.title.endswith("?") else "."
        title = "" if self.caption.startswith(self.title) else self.title + stop
        return " ".join(filter(None, [title, self.caption, self.legend]))


Maker = Callable[[], Iterable[Picture]]  # draws its pictures when it is called
