"""A run's flags at the terminal, in the page's order. A command is never wrapped, so that it can be copied."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from circuiteval.core import listed
from circuiteval.reporting.console import console, paragraph, say
from circuiteval.reporting.prose.flags import FollowedFlag, group_flags, runnable_steps
from circuiteval.results import Flag, Result, SuggestedRun

MOST_OF_A_KIND = 3


def print_flags(result: Result, verbose: bool) -> None:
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


def print_next(steps: Sequence[Flag]) -> None:
    if steps:
        say("\nNext", "bold")
    for step in steps:
        _print_item(step.headline, step.command)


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
