"""A run's flags at the terminal, in the page's order. A command is never wrapped, so that it can be copied."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from circuiteval.core import listed
from circuiteval.reporting.console import console, paragraph, say
from circuiteval.reporting.prose import formatting
from circuiteval.reporting.prose.stories import Story, runnable_steps, telling_of
from circuiteval.results import Flag, Result, Step

FLAGS_OF_A_KIND = 3


def print_flags(result: Result, verbose: bool) -> None:
    """Prints every flag, or else the worst of each kind and a count of the rest."""
    telling = telling_of(result)
    printed: set[str | None] = set()  # the steps' commands, since a domain's flags share one
    told: set[str | None] = set()
    left_out: Counter[str] = Counter()
    number = 0
    for story in telling.stories:
        kind = story.opening.flag.kind if story.opening else None
        if kind and kind in told and not verbose:
            left_out[kind] += 1
        else:
            number += 1
            _print_story(result, number, story, printed)
            told.add(kind)
    for name, kinds in telling.others.items():
        heading = f"\n{'Other flags' if telling.stories else 'Flags'}: {formatting.label(result, name)}"
        for flags in kinds:
            shown = flags
            if (kind := flags[0].kind) and not verbose:
                shown = [] if kind in told else flags[:FLAGS_OF_A_KIND]
                left_out[kind] += len(flags) - len(shown)
            if shown and heading:
                say(heading, "bold")
                heading = ""
            for rank, flag in enumerate(shown):
                _print_item(flag.headline, flag.command)
                if verbose or not kind or rank == 0:
                    _print_steps(runnable_steps(flag), printed, indent=3)
    if left_out.total():
        counts = listed([f"{n} of the kind “{kind}”" for kind, n in left_out.items() if n])
        say("")
        paragraph(f"Flags not shown: {counts}. The report has them, and so does report --verbose.", "dim")


def print_next(steps: Sequence[Flag]) -> None:
    if steps:
        say("\nNext", "bold")
    for step in steps:
        _print_item(step.headline, step.command)


def _print_story(result: Result, number: int, story: Story, printed: set[str | None]) -> None:
    say("")
    if story.opening:
        protocol, flag = story.opening
        say(f"{number}. {': '.join(filter(None, [formatting.label(result, protocol), flag.kind]))}", "bold")
        _print_item(flag.text)
    for protocol, flag in story.findings:
        _print_item(f"{formatting.label(result, protocol)}. {flag.headline}", flag.command)
    _print_steps(story.steps, printed, indent=1)


def _print_steps(steps: Sequence[Step], printed: set[str | None], indent: int) -> None:
    for step in steps:
        if step.command in printed:
            _print_item(f"Next: {step.text}, as above.", indent=indent)
        else:
            _print_item(f"Next: {step.text}.", step.command, indent)
        printed.add(step.command)


def _print_item(text: str, command: str | None = None, indent: int = 1) -> None:
    first, later = " " * indent + "- ", " " * (indent + 2)
    say(textwrap.fill(text, console().width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False))
    if command:
        say(later + command, "cyan")
