"""What a run prints at its end: one screen, or every metric."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rich.table import Table

from circuiteval.reporting.console import STYLES, console, new_table, paragraph, plain, say, say_lines, say_list
from circuiteval.reporting.prose import formatting, run_view, shown_metrics, verdict_table
from circuiteval.reporting.terminal.flags import print_flags, print_next
from circuiteval.reporting.terminal.overview import run_screen
from circuiteval.results import Metric, Result


def print_result(result: Result, verbose: bool = False) -> None:
    footer = f"For all {len(result.metrics)} metrics, run with verbose=true, or use report --verbose."
    shows_all = verbose or len(shown_metrics.leading(result)) == len(result.metrics)
    screen = run_screen(result, "" if shows_all else footer)
    if verbose:
        screen = replace(screen, most_lines=sys.maxsize)
    say_lines(screen.lines(console().width))
    if verbose:
        _print_metrics(result)
        _print_notes(result)
    print_flags(result, verbose)
    print_next(run_view.next_steps(result))


def print_job_line(result: Result) -> None:
    """Print one line as a job of a sweep ends. The sweep's summary says why a job didn't finish."""
    job = " ".join(f"{key}={value}" for key, value in result.setup.job.overrides.items())
    outcome = "didn't finish" if result.error else run_view.tally(result) or "finished"
    say(f"Job {result.folder.name if result.folder else ''} ({job}): {outcome}", "red" if result.error else "")


def _print_metrics(result: Result) -> None:
    shown = shown_metrics.with_companions(result.metrics, result)
    say("")
    console().print(_table(shown))
    legend = ["Intervals are 95%.", formatting.legend(shown)]
    if any(metric.ci_templates for metric in shown):
        legend[0] = "Intervals are 95%: over these templates' prompts, and below that across templates like them."
    if any(formatting.is_on_subset(random, metric) for metric in shown for random in metric.baselines):
        legend.append("Random sets that cost a forward pass, and their p, are on a subset of the prompts.")
    paragraph(" ".join(filter(None, legend)), "dim")


def _print_notes(result: Result) -> None:
    """Print the metrics' notes that the screen above doesn't give, and the evidence patterns."""
    above = {
        *(caveat.text for caveat in result.caveats),
        *(remark for claim in result.claims for remark in claim.remarks),
        *map(verdict_table.reason_of, shown_metrics.leading(result)),
    }
    notes = defaultdict(list)
    for metric in shown_metrics.with_companions(result.metrics, result):
        for note in (metric.note, metric.why_uninformative):
            if note and note not in above:
                notes[note].append(metric.id)
    say_list("Notes", [f"{', '.join(ids)}: {note}" for note, ids in notes.items()])
    known = [pattern for pattern in result.patterns if pattern.outcome != "unknown"]
    say_list("Patterns", [f"{each.name} (if {each.rule}): {each.outcome.replace('_', ' ')}" for each in known])


def _table(metrics: Sequence[Metric]) -> Table:
    heading = "over prompts\nacross templates" if any(metric.ci_templates for metric in metrics) else "interval"
    table = new_table("metric", "value", heading, "threshold", "random sets", "verdict")
    # An id stays in one piece, so that it can be copied, unless it would crowd out the numbers.
    longest = console().width // 3
    table.columns[0].no_wrap = all(len(formatting.name_of(metric)) <= longest for metric in metrics)
    for metric in metrics:
        has_two_kinds = len(metric.baselines) > 1
        random = [formatting.brief_baseline(b) + (f" {b.match}" if has_two_kinds else "") for b in metric.baselines]
        cells = (
            formatting.name_of(metric),
            formatting.value_of(metric),
            "\n".join(formatting.intervals_of(metric)).rstrip(),
            formatting.threshold_of(metric, brief=True),
            "\n".join(random),
        )
        verdict = plain(formatting.verdict_of(metric), STYLES[metric.verdict])
        table.add_row(*map(plain, cells), verdict, style="bold" if metric.is_gate else "")
    return table
