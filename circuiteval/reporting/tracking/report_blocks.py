"""What the W&B Report says: the claims, the verdicts, the caveats, and bars for each gate."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import wandb_workspaces.reports.v2 as reports

from circuiteval.core import listed, printable
from circuiteval.reporting.prose import formatting, run_view, sweep_view
from circuiteval.reporting.prose.methods import methods_of
from circuiteval.reporting.tracking.contents import FLAT_KEYS, config_of, key_of
from circuiteval.reporting.tracking.without_text import sweep_without_text
from circuiteval.results import Metric
from circuiteval.results.sweep import Sweep

PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
LONGEST_TITLE = 128
BAR_WIDTH = 12  # half of W&B's grid
PANEL_HEIGHT = 7
NO_METHODS = "The methods name files and quote caveats, so they are only in report.html."


def report_of(sweep: Sweep, damaged: int, entity: str, project: str | None, run_ids: list[str], text: bool) -> Any:
    """Return the Report of these runs, unsaved. `damaged` counts the results that can't be read."""
    if text:
        title = sweep_view.title(sweep)
    else:
        sweep = sweep_without_text(sweep)
        # The circuit, the prompts and the model may all be withheld.
        protocols = listed(list(dict.fromkeys(filter(None, (result.choices.get("protocol") for result in sweep)))))
        title = f"circuiteval {protocols}" + (f" by {listed(sweep.axes)}" if sweep.axes else "")
    title = re.sub(r"[^A-Za-z0-9_.]+", " ", title).strip()[:LONGEST_TITLE]  # It goes into the URL unescaped.
    runs = reports.Runset(entity=entity, project=project, name="Jobs", filters=f"ID in {run_ids}")
    return reports.Report(entity=entity, project=project, title=title, blocks=blocks_of(sweep, damaged, runs, text))


def blocks_of(sweep: Sweep, damaged: int, runs: Any, text: bool = True) -> list[Any]:
    """Return the Report's blocks. `runs` is the Runset of its jobs. Only the table is Markdown; the rest is text."""
    blocks = [reports.P(f"Damaged results that are left out of everything below: {damaged}.")] if damaged else []
    if claims := [printable(each) for each in sweep_view.claims(sweep, every=True, advice=False)]:
        blocks += [reports.H1("Claims"), reports.UnorderedList(claims)]
    notices = [*sweep_view.outdated(sweep), sweep_view.claims_key(sweep)]
    blocks += [reports.P(printable(line)) for line in notices if line]
    if rows := sweep_view.rows(sweep):
        blocks += [reports.H1("Verdicts" if sweep.gates else "Scores"), reports.MarkdownBlock(_table(sweep, rows))]
        blocks.append(reports.P(sweep_view.legend(rows)))
    for heading, lines in (
        ("Protocols", sweep_view.survivals(sweep)),
        ("Jobs that didn't finish", sweep_view.unfinished(sweep)),
        ("Circuit", [str(remark) for remark in sweep_view.remarks(sweep, run_view.scope_of)]),
        ("Flags", [str(remark) for remark in sweep_view.remarks(sweep, run_view.flags)]),
        ("Caveats", [str(remark) for remark in sweep_view.remarks(sweep, run_view.caveats)]),
    ):
        if lines:
            blocks += [reports.H1(heading), reports.UnorderedList([printable(line) for line in lines])]
    blocks += [reports.H1("Values"), reports.PanelGrid(runsets=[runs], panels=_panels(sweep, rows))]
    if methods := (methods_of(sweep) if text else NO_METHODS):
        blocks += [reports.H1("Methods"), reports.P(printable(methods))]
    return blocks


def _table(sweep: Sweep, rows: Sequence[sweep_view.Row]) -> str:
    headings = ["metric", "threshold", *map(sweep.label, sweep.settings)] + (["across the sweep"] if sweep.axes else [])
    lines = [_line(headings), "|" + "---|" * len(headings)]
    for row in rows:
        cells = ["; ".join(map(_cell, cell)) or "no result" for cell in row.cells]
        lines.append(_line([row.name, row.threshold, *cells] + ([row.outcome] if sweep.axes else [])))
    return "\n".join(lines)


def _cell(metric: Metric) -> str:
    verdict = "" if metric.verdict == "info" else formatting.verdict_of(metric)
    return " ".join(filter(None, [verdict, formatting.value_of(metric), *formatting.intervals_of(metric)]))


def _line(cells: Iterable[str]) -> str:
    escaped = (PUNCTUATION.sub(r"\\\g<0>", printable(cell).replace("\n", " ")) for cell in cells)
    return f"| {' | '.join(escaped)} |"


def _panels(sweep: Sweep, rows: Sequence[sweep_view.Row]) -> list[Any]:
    # W&B averages the runs of a group, so they are grouped only where that mixes nothing.
    axis = sweep.axes[0] if len(sweep.axes) == 1 and sweep.axes[0] in FLAT_KEYS else None
    if axis and len({config_of(result).get(axis) for result in sweep}) < len(sweep.settings):
        axis = None
    bars = [
        reports.BarPlot(
            title=f"{row.id} {row.threshold}".strip(),
            metrics=[key_of(row.id)],
            groupby=reports.Config(axis) if axis and all(len(cell) <= 1 for cell in row.cells) else None,
            max_runs_to_show=len(sweep.results),
            max_bars_to_show=len(sweep.results),
            layout=reports.Layout(x=n % 2 * BAR_WIDTH, y=(1 + n // 2) * PANEL_HEIGHT, w=BAR_WIDTH, h=PANEL_HEIGHT),
        )
        for n, row in enumerate(rows)
    ]
    whole_width = reports.Layout(w=2 * BAR_WIDTH, h=PANEL_HEIGHT)
    return [reports.WeavePanelSummaryTable(table_name="tables/metrics", layout=whole_width), *bars]
