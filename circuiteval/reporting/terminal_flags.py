"""A run's flags at the terminal, in the page's order. A command is never wrapped, so that it can be copied."""

import textwrap
from collections.abc import Sequence

from circuiteval.reporting import formatting
from circuiteval.reporting.console import console, say
from circuiteval.reporting.stories import Story, runnable_steps, telling_of
from circuiteval.results import Flag, Result, Step

FLAGS_OF_A_KIND = 5


def print_flags(result: Result) -> None:
    telling = telling_of(result)
    printed: set[str | None] = set()  # the steps' commands, since a domain's flags share one
    for number, story in enumerate(telling.stories, 1):
        _print_story(result, number, story, printed)
    # Of each kind, only the worst flag has its commands here.
    shown_kinds = {story.opening.flag.kind for story in telling.stories if story.opening}
    for name, kinds in telling.others.items():
        say(f"\n{'Other flags' if telling.stories else 'Flags'}: {formatting.label(result, name)}", "bold")
        for flags in kinds:
            kind = flags[0].kind
            shown = flags[:FLAGS_OF_A_KIND] if kind else flags
            for flag in shown:
                _print_item(flag.headline, flag.command)
                if kind is None or kind not in shown_kinds:
                    _print_steps(runnable_steps(flag), printed, indent=3)
                shown_kinds.add(kind)
            if len(flags) > len(shown):
                say(f"   {kind}: {len(flags) - len(shown)} more are in result.json.", "dim")
    others = (flag for kinds in telling.others.values() for flags in kinds for flag in flags)
    if any(step.command not in printed for flag in others for step in runnable_steps(flag)):
        say("\nThe other flags' next steps are in the report and result.json.", "dim")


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
