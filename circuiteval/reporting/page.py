"""`report.html`: one file that needs no network and runs no script."""

from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from circuiteval.core import listed, printable
from circuiteval.reporting import formatting, summary, sweep_view
from circuiteval.reporting.console import warn
from circuiteval.reporting.figures.makers import makers_for
from circuiteval.reporting.figures.picture import Picture
from circuiteval.reporting.figures.style import as_svg, shared_style
from circuiteval.reporting.figures.survival import across_sweep
from circuiteval.reporting.figures.track import KEY
from circuiteval.reporting.methods import methods_of, methods_of_sweep
from circuiteval.reporting.stories import runnable_steps, telling_of
from circuiteval.reporting.worst_prompts import worst_prompts
from circuiteval.reporting.writing import write_view
from circuiteval.results import Result, scope_of
from circuiteval.results.sweep import Sweep

PAGE_FILE = "report.html"
FIGURES = "figures"


@dataclass
class Gallery:
    plots: list[tuple[Picture, str]]  # each with its data URL
    texts: list[Picture]
    problems: list[str]

    def of(self, cases: Collection[object]) -> "Gallery":
        """The pictures of these follow-ups."""
        return self._where(lambda picture: picture.case in cases, [])

    def without(self, cases: Collection[object]) -> "Gallery":
        return self._where(lambda picture: picture.case not in cases, self.problems)

    def _where(self, wanted: Callable[[Picture], bool], problems: list[str]) -> "Gallery":
        return Gallery([each for each in self.plots if wanted(each[0])], list(filter(wanted, self.texts)), problems)


def write_run_page(result: Result, folder: Path) -> Path:
    gallery = _gallery(makers_for(result), folder)
    return write_page(
        folder,
        PAGE_FILE,
        "run.html",
        result=result,
        gallery=gallery,
        telling=telling_of(result),
        worst=worst_prompts(result),
        methods=methods_of(result),
    )


def write_sweep_page(sweep: Sweep, folder: Path, skipped: Sequence[str] = ()) -> Path:
    rows = sweep_view.rows(sweep)
    gallery = _gallery([partial(across_sweep, sweep, row) for row in rows], folder)
    jobs = [(result, _link(result, folder)) for result in sweep.results]
    methods = methods_of_sweep(sweep)
    return write_page(
        folder,
        PAGE_FILE,
        "sweep.html",
        sweep=sweep,
        rows=rows,
        gallery=gallery,
        jobs=jobs,
        skipped=skipped,
        methods=methods,
    )


def _link(job: Result, folder: Path) -> str | None:
    if job.folder is None or job.folder == folder or not (job.folder / PAGE_FILE).is_file():
        return None
    return quote((job.folder / PAGE_FILE).relative_to(folder).as_posix())


def _gallery(makers: Iterable[Callable[[], Iterable[Picture]]], folder: Path) -> Gallery:
    """Saves each plot as a file too. A picture that can't be made is named, and costs no other."""
    gallery = Gallery([], [], [])
    with shared_style():
        for maker in makers:
            try:
                for picture in maker():
                    if isinstance(picture.content, Figure):
                        gallery.plots.append((picture, _saved(picture.content, folder, picture.name)))
                    else:
                        gallery.texts.append(picture)
            except Exception as error:
                gallery.problems.append(f"A figure couldn't be made ({type(error).__name__}: {error}).")
                warn(gallery.problems[-1])
    return gallery


def _saved(figure: Figure, folder: Path, name: str) -> str:
    svg = as_svg(figure)
    # A stored result may be someone else's, and its metrics' ids go into file names.
    write_view(folder, f"{FIGURES}/{quote(name, safe='')}.svg", svg)
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"


def write_page(folder: Path, name: str, template: str, **values: Any) -> Path:
    return write_view(folder, name, _templates().get_template(template).render(values))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("circuiteval.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        formatting=formatting,
        listed=listed,
        summary=summary,
        scope_of=scope_of,
        view=sweep_view,
        track_key=KEY,
        runnable_steps=runnable_steps,
    )
    return environment
