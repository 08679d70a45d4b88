"""`list`: every option of every group."""

from pathlib import Path

from circuiteval.cli.arguments import ALL_GROUPS, Arguments, parse_arguments
from circuiteval.core import InputError
from circuiteval.files.reading import read_text, read_yaml
from circuiteval.reporting.console import say


def list_options(argv: list[str]) -> int:
    arguments = parse_arguments(argv)
    for group in ALL_GROUPS:
        print_group(arguments, group)
    return 0


def print_group(arguments: Arguments, group: str) -> None:
    say(f"{group}:", "bold")
    for name, file in sorted(arguments.options(group).items()):
        say(f"  {name:<17}{_description(file)}".rstrip())


def _description(file: Path) -> str:
    """Return an option's `description`, or the first comment of a preset, which can't have that key."""
    try:
        data = read_yaml(file)
    except InputError as error:
        return f"(unreadable: {error})"
    if isinstance(data, dict) and "description" in data:
        return str(data["description"])
    comments = [line[1:].strip() for line in read_text(file).splitlines() if line.startswith("#")]
    return next((comment for comment in comments if not comment.startswith("@package")), "")
