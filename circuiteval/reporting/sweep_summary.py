"""How a sweep ends: its summary at the terminal, and as a file."""

from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from circuiteval.reporting import formatting
from circuiteval.reporting.console import console, plain, say
from circuiteval.reporting.publish import publish_sweep
from circuiteval.reporting.sweep_view import remarks, unfinished
from circuiteval.reporting.terminal import STYLES, new_table, print_list
from circuiteval.results import Result, scope_of
from circuiteval.results.sweep import SUMMARY_FILE, Setting, Survival, Sweep
from circuiteval.results.tables import write_table

MARKS = {"pass": "P", "fail": "F", "undefined": "U"}


def close_sweep(results: Sequence[Result], folder: Path, skipped: Sequence[str] = ()) -> None:
    sweep = Sweep(results)
    write_table(folder / SUMMARY_FILE, sweep.to_frame())
    print_sweep(sweep)
    publish_sweep(sweep, folder, skipped)
    say(f"\nOutput: {folder.resolve()}")


def print_sweep(sweep: Sweep) -> None:
    settings = sweep.settings
    if sweep.gates:
        say("")
        table = new_table("gate", " ".join(f"{n:<2}" for n in range(1, len(settings) + 1)), "across the sweep")
        for survival in sweep.gates:
            table.add_row(plain(survival.name), _marks(survival, settings), plain(survival.outcome))
        console().print(table)
        say("P pass, F fail, U undefined, - no result.", "dim")
    else:
        print_list("Scores", _scores(sweep))
    print_list("Columns" if sweep.gates else "Settings", [f"{n}: {sweep.label(s)}" for n, s in enumerate(settings, 1)])
    print_list("Circuit", map(str, remarks(sweep, scope_of)))
    print_list("Protocols", [f"{survival.name.upper()} {survival.outcome}" for survival in sweep.protocols])
    print_list("Patterns that hold", _patterns(sweep))
    caveats = sum(len(result.caveats) for result in sweep.results)
    print_list("Caveats", [f"{caveats} stand beside these verdicts. The report lists them."] if caveats else [])
    print_list("Jobs that didn't finish", unfinished(sweep))


def _marks(survival: Survival, settings: Sequence[Setting]) -> Text:
    marks = plain("")
    for setting in settings:
        verdict = survival.verdicts.get(setting, "info")
        marks.append(f"{MARKS.get(verdict, '-'):<3}", STYLES[verdict])
    marks.rstrip()
    return marks


def _scores(sweep: Sweep) -> list[str]:
    """With no gate to judge, each protocol's first metric stands for it."""
    lines = []
    for result in sweep.results:
        heads = [metric for name in result.verdicts for metric in formatting.headlines(result, name)]
        scores = [f"{m.id} {formatting.value_of(m)} {formatting.interval_of(m)}".rstrip() for m in heads]
        lines.append(f"{sweep.label(sweep.setting(result))}: {', '.join(scores) or 'none'}")
    return lines


def _patterns(sweep: Sweep) -> list[str]:
    holding = [(setting, [p.name for p in found if p.outcome == "holds"]) for setting, found in sweep.patterns]
    return [f"{sweep.label(setting)}: {', '.join(names)}" for setting, names in holding if names]
