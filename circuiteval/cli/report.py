"""`report`: views of stored results. Loads no model."""

from pathlib import Path

from circuiteval.cli.arguments import Parser
from circuiteval.reporting.console import say, warn
from circuiteval.reporting.sweep_summary import close_sweep
from circuiteval.reporting.terminal import print_result
from circuiteval.results.store import load_results


def report(argv: list[str]) -> int:
    parser = Parser(prog="python -m circuiteval report")
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder of a run or a sweep")
    given = parser.parse_args(argv)
    results, skipped = load_results(given.folder)
    for message in skipped:
        warn(message)
    if len(results) == 1:
        print_result(results[0])
        say(f"Output: {given.folder}")
    else:
        close_sweep(results, given.folder)
    return 0
