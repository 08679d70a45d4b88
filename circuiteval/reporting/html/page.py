"""`report.html` and `compare.html`. Each is one file that needs no network and runs no script."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from circuiteval.core import listed, printable
from circuiteval.reporting.figures.makers import makers_for, makers_for_sweep
from circuiteval.reporting.figures.picture import Gallery, Maker, gallery_of
from circuiteval.reporting.figures.style import as_pdf, as_svg
from circuiteval.reporting.prose import claims, comparison_view, formatting, run_view, sweep_view, verdict_table
from circuiteval.reporting.prose.methods import methods_of
from circuiteval.reporting.writing import find_view, write_view
from circuiteval.results import Result
from circuiteval.results.comparison import Comparison
from circuiteval.results.sweep import DIFFERENCES_FILE, Sweep

PAGE_FILE = "report.html"
TEMPLATES = Environment(
    loader=PackageLoader("circuiteval.reporting.html"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(run_view=run_view, sweep_view=sweep_view, comparison_view=comparison_view, claims=claims)
TEMPLATES.globals.update(formatting=formatting, verdict_table=verdict_table, methods_of=methods_of, listed=listed)


def write_run_page(result: Result, folder: Path) -> Path:
    gallery = _write_figures(makers_for(result), folder)
    return write_view(folder, PAGE_FILE, _render("run.html", result=result, gallery=gallery))


def write_sweep_page(sweep: Sweep, folder: Path, skipped: Sequence[str] = ()) -> Path:
    """Write a sweep's page. `skipped` has a message for each job whose result couldn't be read."""
    gallery = _write_figures(makers_for_sweep(sweep), folder)
    jobs = [(result, _link(result, folder)) for result in sweep.results]
    table = find_view(folder, DIFFERENCES_FILE)
    page = _render("sweep.html", sweep=sweep, gallery=gallery, jobs=jobs, skipped=skipped, table=table)
    return write_view(folder, PAGE_FILE, page)


def write_comparison_page(comparison: Comparison, table: Path, folder: Path) -> Path:
    """Write a comparison's page, which refers to `table` for the same figures as CSV."""
    return write_view(folder, "compare.html", _render("compare.html", comparison=comparison, table=table))


def _link(job: Result, folder: Path) -> str | None:
    page = find_view(job.folder, PAGE_FILE) if job.folder and job.folder != folder else None
    return quote(page.relative_to(folder).as_posix()) if page else None


def _write_figures(makers: Iterable[Maker], folder: Path) -> Gallery[str]:
    """Save each plot as an SVG file, and return the gallery with each in base64."""
    gallery = gallery_of(makers, as_svg)
    for picture, svg in gallery.plots:
        write_view(folder, f"figures/{picture.file_stem}.svg", svg)
        if picture.graphviz and isinstance(picture.content, Figure):
            write_view(folder, f"figures/{picture.file_stem}.pdf", as_pdf(picture.content))
            write_view(folder, f"figures/{picture.file_stem}.gv", picture.graphviz)
    return replace(gallery, plots=[(picture, b64encode(svg.encode()).decode()) for picture, svg in gallery.plots])


def _render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)
