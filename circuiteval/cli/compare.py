"""`compare`: the differences between two stored results. Loads no model."""

from datetime import datetime
from pathlib import Path

from circuiteval.cli.arguments import Parser
from circuiteval.reporting import comparing
from circuiteval.reporting.console import say
from circuiteval.reporting.terminal.comparison import print_comparison


def compare(argv: list[str]) -> int:
    parser = Parser(prog="python -m circuiteval compare", description="Gives B - A for each metric of two runs.")
    parser.add_argument("a", type=Path, metavar="A", help="the folder of a run")
    parser.add_argument("b", type=Path, metavar="B", help="the folder of another")
    parser.add_argument("--output", type=Path, metavar="DIR", help="where the files go; by default, under outputs/")
    given = parser.parse_args(argv)
    folder = given.output or Path("outputs") / f"compare_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    print_comparison(comparing.compare(given.a, given.b, folder))
    say(f"\nOutput: {folder}")
    return 0
