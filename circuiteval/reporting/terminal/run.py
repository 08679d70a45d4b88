"""What a run prints at its end: one screen, or every metric."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rich import box
from rich.table import Table

from circuiteval.reporting.console import STYLES, console, paragraph, plain, say, say_lines
from circuiteval.reporting.prose import formatting
from circuiteval.reporting.terminal.flags import print_flags, print_next
from circuiteval.reporting.terminal.glance import leading_metrics, run_glance
from circuiteval.results import Metric, Result


def print_result(result: Result, verbose: bool = False) -> None:
    rest = f"For all {len(result.metrics)} metrics, run with verbose=true, or use report --verbose."
    screen = run_glance(result, rest="" if verbose or len(leading_metrics(result)) == len(result.metrics) else rest)
    say_lines(replace(screen, most_lines=sys.maxsize if verbose else screen.most_lines).lines(console().width))
    if verbose:
        _print_metrics(result, said=" ".join([*screen.notes, *map(str, screen.claims), str(result.error)]))
    print_flags(result, verbose)
    print_next(formatting.next_steps(result))


def print_job_line(result: Result) -> None:
    """What a sweep prints as each job ends. Its summary says why a job didn't finish."""
    job = " ".join(f"{key}={value}" for key, value in result.provenance["overrides"].items())
    outcome = "didn't finish" if result.error else formatting.tally(result) or "finished"
    say(f"Job {result.folder.name if result.folder else ''} ({job}): {outcome}", "red" if result.error else "")


def print_list(heading: str, lines: Iterable[str]) -> None:
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row(" -", plain(line))
    if grid.row_count:
        say(f"\n{heading}", "bold")
        console().print(grid)


def new_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        table.add_column(plain(heading), overflow="fold", justify="right" if heading == "value" else "left")
    return table


def _print_metrics(result: Result, said: str) -> None:
    """`said` is what stands above, which the notes don't repeat."""
    shown = formatting.with_companions(result.metrics, result)
    say("")
    console().print(_table(shown))
    legend = ["Intervals are 95%.", formatting.legend(shown)]
    if any(metric.ci_templates for metric in shown):
        legend[0] = "Intervals are 95%: over these templates' prompts, and below that across templates like them."
    if any(metric.baseline and metric.baseline.prompts not in (None, metric.n) for metric in shown):
        legend.append("Random sets that cost a forward pass, and their p, are on a subset of the prompts.")
    paragraph(" ".join(filter(None, legend)), "dim")

    notes = defaultdict(list)
    for metric in shown:
        for note in filter(None, [metric.note, metric.why_uninformative]):
            if note not in said:
                notes[note].append(metric.id)
    print_list("Notes", [f"{', '.join(ids)}: {note}" for note, ids in notes.items()])
    known = [pattern for pattern in result.patterns if pattern.outcome != "unknown"]
    print_list("Patterns", [f"{each.name} (if {each.rule}): {each.outcome.replace('_', ' ')}" for each in known])


def _table(metrics: Sequence[Metric]) -> Table:
    heading = "over prompts\nacross templates" if any(metric.ci_templates for metric in metrics) else "interval"
    table = new_table("metric", "value", heading, "threshold", "random sets", "verdict")
    for metric in metrics:
        ends = "\n".join(formatting.intervals_of(metric)).rstrip()
        random = "\n".join(_random(metric))
        cells = (
            formatting.name_of(metric),
            formatting.value_of(metric),
            ends,
            formatting.brief_threshold(metric),
            random,
        )
        verdict = plain(formatting.verdict_of(metric), STYLES[metric.verdict])
        table.add_row(*map(plain, cells), verdict, style="bold" if metric.is_gate else "")
    return table


def _random(metric: Metric) -> list[str]:
    """A line for each kind of set, which is named where there are two."""
    return [
        formatting.brief_baseline(random) + (f" {random.match}" if metric.second_baseline else "")
        for random in metric.baselines
    ]
