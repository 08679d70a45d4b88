"""What a run prints at its end: one screen or every metric, and its flags. Commands aren't wrapped, for copying."""

import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from rich.table import Table

from circuiteval.core import counted, listed
from circuiteval.reporting.console import STYLES, console, new_table, plain, say, say_legend, say_list
from circuiteval.reporting.prose import claims, formatting, run_view, verdict_table
from circuiteval.reporting.prose.verdict_table import row_verdict, verdict_cell
from circuiteval.reporting.terminal.screen import MOST_LINES, Screen, value_cell
from circuiteval.results import Metric, Result, SuggestedRun

# A screen has BASE_LINES and one more for each row. With the lines about loading, W&B and the report, that makes
# 30 lines for one protocol and at most 45.
BASE_LINES = 26
MOST_OF_A_KIND = 3
Commands = set[str | None]


def run_screen(result: Result, footer: str | None = None) -> Screen:
    """Return a run's screen. `footer` says how to see more; without one, the screen is for a reader in Python."""
    shown = verdict_table.leading(result)
    random_heading = "random circuits" if result.universe else "random"
    columns = {
        "metric": [plain(_row_name(result, metric)) for metric in shown],
        "verdict": [plain(verdict_cell(result, metric), STYLES[row_verdict(result, metric)]) for metric in shown],
        "value [interval]": [value_cell(metric, formatting.value_with_interval(metric)) for metric in shown],
        "passes at": [plain(formatting.threshold_of(metric, brief=True)) for metric in shown],
        random_heading: [plain(formatting.brief_baseline(metric.hardest_baseline)) for metric in shown],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    introduction = run_view.scope_of(result)[:1]
    if footer is None:
        parts = [f".to_frame() has all {counted(len(result.metrics), 'metric')}"]
        parts += [f".caveats has {counted(len(result.caveats), 'caveat')}"] if result.caveats else []
        footer = f"{listed([*parts, '.plot() draws the figures'])}." if result.metrics else ""
        if result.status != "ok":
            introduction.append(f"This run didn't finish. {run_view.why_unfinished(result)}")
        if flags := sum(len(info.flagged) for info in result.protocols.values()):
            introduction.append(f"The protocols raised {counted(flags, 'flag')}: see .protocols[NAME].flagged.")
    return Screen(
        title=run_view.title(result),
        introduction=introduction,
        claims=claims.statements(result.claims),
        outdated=claims.outdated(result),
        claims_legend=[claims.untested(result.claims), claims.legend(result.claims)],
        headings=list(columns),
        rows=list(map(list, zip(*columns.values(), strict=True))),
        legend=verdict_table.legend(result, shown),
        notes=[*run_view.caveats(result), *verdict_table.reasons(result, shown)],
        most_lines=min(BASE_LINES + len(shown) + len(result.verdicts) // 8, MOST_LINES),
        footer=footer,
        listings=run_view.listings(result),
    )


def print_result(result: Result, verbose: bool = False) -> None:
    footer = f"For all {len(result.metrics)} metrics, run with verbose=true, or use report --verbose."
    shows_all = verbose or len(verdict_table.leading(result)) == len(result.metrics)
    screen = run_screen(result, "" if shows_all else footer)
    if verbose:
        replace(screen, most_lines=sys.maxsize).print()
        _print_metrics(result)
        _print_notes(result)
    else:
        screen.print()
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


def _row_name(result: Result, metric: Metric) -> str:
    """Return a metric's id. A gate whose id doesn't name its protocol, as in D01, gets the protocol's label too."""
    label = result.protocols[metric.protocol].label
    needs_label = metric.passes_at and not metric.id.startswith(f"{label}.")
    return (f"{label}: " if needs_label else "") + metric.id + (" ↳" if metric.companion_of else "")


def _print_metrics(result: Result) -> None:
    shown = verdict_table.with_companions(result.metrics, result)
    across = any(metric.ci_templates for metric in shown)
    say("")
    console().print(_table(shown, "over prompts\nacross templates" if across else "interval"))
    kinds = ": over these templates' prompts, and below that across templates like them" if across else ""
    legend = [f"Intervals are 95%{kinds}.", formatting.legend(shown)]
    if any(formatting.is_on_subset(random, metric) for metric in shown for random in metric.baselines):
        legend.append("Random sets that cost a forward pass, and their p, are on a subset of the prompts.")
    say_legend(*legend)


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


def _table(metrics: Sequence[Metric], interval_heading: str) -> Table:
    table = new_table("metric", "value", interval_heading, "threshold", "random sets", "verdict")
    # An id stays in one piece, so that it can be copied, unless it would crowd out the numbers.
    longest = console().width // 3
    table.columns[0].no_wrap = all(len(formatting.name_of(metric)) <= longest for metric in metrics)
    for metric in metrics:
        has_two_kinds = len(metric.baselines) > 1
        random = [formatting.brief_baseline(b) + (f" {b.match}" if has_two_kinds else "") for b in metric.baselines]
        intervals = "\n".join(formatting.intervals_of(metric)).rstrip()
        threshold = formatting.threshold_of(metric, brief=True)
        cells = formatting.name_of(metric), formatting.value_of(metric), intervals, threshold, "\n".join(random)
        verdict = plain(formatting.verdict_of(metric), STYLES[metric.verdict])
        table.add_row(*map(plain, cells), verdict, style="bold" if metric.is_gate else "")
    return table


def _print_flags(result: Result, verbose: bool) -> None:
    """Print every flag if `verbose`, or else the worst of each kind and a count of the rest."""
    grouped = run_view.group_flags(result)
    printed_commands: Commands = set()  # the flags of one domain share a next step
    printed_kinds: set[str | None] = set()
    left_out: Counter[str] = Counter()
    numbers = count(1)
    for followed in grouped.followed:
        kind = followed.origin.flag.kind if followed.origin else None
        if kind and kind in printed_kinds and not verbose:
            left_out[kind] += 1
        else:
            _print_followed(result, next(numbers), followed, printed_commands)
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
                    _print_steps(run_view.runnable_steps(flag), printed_commands, indent=3)
    if left_out.total():
        counts = listed([f"{n} of the kind “{kind}”" for kind, n in left_out.items() if n])
        say("")
        say_legend(f"Flags not shown: {counts}. The report has them, and so does report --verbose.")


def _print_followed(result: Result, number: int, followed: run_view.FollowedFlag, printed_commands: Commands) -> None:
    say("")
    if followed.origin:
        protocol, flag = followed.origin
        say(f"{number}. {': '.join(filter(None, [result.protocols[protocol].label, flag.kind]))}", "bold")
        _print_item(flag.text)
    for protocol, flag in followed.findings:
        _print_item(f"{result.protocols[protocol].label}. {flag.headline}", flag.command)
    _print_steps(followed.steps, printed_commands, indent=1)


def _print_steps(steps: Sequence[SuggestedRun], printed_commands: Commands, indent: int) -> None:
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
