"""`report.html`: one file that needs no network and runs no script."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from circuiteval.core import listed, printable
from circuiteval.reporting.figures.gallery import Gallery, file_stem, gallery_of
from circuiteval.reporting.figures.makers import makers_for, makers_for_sweep
from circuiteval.reporting.figures.picture import Maker
from circuiteval.reporting.figures.style import as_svg
from circuiteval.reporting.prose import formatting, summary, sweep_view
from circuiteval.reporting.prose.methods import methods_of, methods_of_sweep
from circuiteval.reporting.prose.stories import runnable_steps, telling_of
from circuiteval.reporting.prose.worst_prompts import worst_prompts
from circuiteval.reporting.terminal import glance
from circuiteval.reporting.writing import find_view, write_view
from circuiteval.results import Result, scope_of
from circuiteval.results.sweep import DIFFERENCES_FILE, Sweep

PAGE_FILE = "report.html"
FIGURES = "figures"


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
    gallery = _gallery(makers_for_sweep(sweep), folder)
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
        table=find_view(folder, DIFFERENCES_FILE),
        methods=methods,
    )


def _link(job: Result, folder: Path) -> str | None:
    page = find_view(job.folder, PAGE_FILE) if job.folder and job.folder != folder else None
    return quote(page.relative_to(folder).as_posix()) if page else None


def _gallery(makers: Iterable[Maker], folder: Path) -> Gallery[str]:
    """Each plot as a data URL. It is saved as a file too."""
    gallery = gallery_of(makers, as_svg)
    for picture, svg in gallery.plots:
        write_view(folder, f"{FIGURES}/{file_stem(picture)}.svg", svg)
    encoded = [(picture, b64encode(svg.encode()).decode()) for picture, svg in gallery.plots]
    return replace(gallery, plots=[(picture, f"data:image/svg+xml;base64,{data}") for picture, data in encoded])


def write_page(folder: Path, name: str, template: str, **values: Any) -> Path:
    return write_view(folder, name, _templates().get_template(template).render(values))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("circuiteval.reporting.html"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        formatting=formatting,
        glance=glance,
        listed=listed,
        summary=summary,
        scope_of=scope_of,
        view=sweep_view,
        runnable_steps=runnable_steps,
    )
    return environment
