"""What a run prints at its end: one screen or every metric, and its flags. Commands aren't wrapped, for copying."""

import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rich.table import Table

from circuiteval.core import listed
from circuiteval.reporting.console import STYLES, console, new_table, paragraph, plain, say, say_lines, say_list
from circuiteval.reporting.prose import formatting, run_view, verdict_table
from circuiteval.reporting.prose.flags import FollowedFlag, group_flags, runnable_steps
from circuiteval.reporting.terminal.overview import run_screen
from circuiteval.results import Metric, Result, SuggestedRun

MOST_OF_A_KIND = 3


def print_result(result: Result, verbose: bool = False) -> None:
    footer = f"For all {len(result.metrics)} metrics, run with verbose=true, or use report --verbose."
    shows_all = verbose or len(verdict_table.leading(result)) == len(result.metrics)
    screen = run_screen(result, "" if shows_all else footer)
    if verbose:
        screen = replace(screen, most_lines=sys.maxsize)
    say_lines(screen.lines(console().width))
    if verbose:
        _print_metrics(result)
        _print_notes(result)
    _print_flags(result, verbose)
    if steps := run_view.next_steps(result):
        say("\nNext", "bold")
    for step in steps:
        _print_item(step.headline, step.command)


def print_job_line(result: Result) -> None:
    """Print one line as a job of a sweep ends. The sweep's summary says why a job didn't finish."""
    job = " ".join(f"{key}={value}" for key, value in result.setup.job.overrides.items())
    outcome = "didn't finish" if result.error else run_view.tally(result) or "finished"
    say(f"Job {result.folder.name if result.folder else ''} ({job}): {outcome}", "red" if result.error else "")


def _print_metrics(result: Result) -> None:
    shown = verdict_table.with_companions(result.metrics, result)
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
        *map(verdict_table.reason_of, verdict_table.leading(result)),
    }
    notes = defaultdict(list)
    for metric in verdict_table.with_companions(result.metrics, result):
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


def _print_flags(result: Result, verbose: bool) -> None:
    """Print every flag if `verbose`, or else the worst of each kind and a count of the rest."""
    grouped = group_flags(result)
    printed_commands: set[str | None] = set()  # the flags of one domain share a next step
    printed_kinds: set[str | None] = set()
    left_out: Counter[str] = Counter()
    number = 0
    for followed in grouped.followed:
        kind = followed.origin.flag.kind if followed.origin else None
        if kind and kind in printed_kinds and not verbose:
            left_out[kind] += 1
        else:
            number += 1
            _print_followed(result, number, followed, printed_commands)
            printed_kinds.add(kind)
    for name, kinds in grouped.others.items():
        heading = f"\n{'Other flags' if grouped.followed else 'Flags'}: {result.protocols[name].label}"
        for flags in kinds:
            shown = flags
            if (kind := flags[0].kind) and not verbose:
                shown = [] if kind in printed_kinds else flags[:MOST_OF_A_KIND]
                left_out[kind] += len(flags) - len(shown)
            if shown and heading:
                say(heading, "bold")
                heading = ""
            for rank, flag in enumerate(shown):
                _print_item(flag.headline, flag.command)
                if verbose or not kind or rank == 0:
                    _print_steps(runnable_steps(flag), printed_commands, indent=3)
    if left_out.total():
        counts = listed([f"{n} of the kind “{kind}”" for kind, n in left_out.items() if n])
        say("")
        paragraph(f"Flags not shown: {counts}. The report has them, and so does report --verbose.", "dim")


def _print_followed(result: Result, number: int, followed: FollowedFlag, printed_commands: set[str | None]) -> None:
    say("")
    if followed.origin:
        protocol, flag = followed.origin
        say(f"{number}. {': '.join(filter(None, [result.protocols[protocol].label, flag.kind]))}", "bold")
        _print_item(flag.text)
    for protocol, flag in followed.findings:
        _print_item(f"{result.protocols[protocol].label}. {flag.headline}", flag.command)
    _print_steps(followed.steps, printed_commands, indent=1)


def _print_steps(steps: Sequence[SuggestedRun], printed_commands: set[str | None], indent: int) -> None:
    for step in steps:
        if step.command in printed_commands:
            _print_item(f"Next: {step.text}, as above.", indent=indent)
        else:
            _print_item(f"Next: {step.text}.", step.command, indent)
        printed_commands.add(step.command)


def _print_item(text: str, command: str | None = None, indent: int = 1) -> None:
    first = " " * indent + "- "
    later = " " * (indent + 2)
    say(textwrap.fill(text, console().width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False))
    if command:
        say(later + command, "cyan")
