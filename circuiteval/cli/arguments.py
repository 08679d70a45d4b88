"""From what users type to what Hydra accepts."""

import argparse
import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from circuiteval import catalogue
from circuiteval.circuits.readers.spelling import ARROW
from circuiteval.core import CONF, ROOT, InputError, unknown, value_at
from circuiteval.core.command_line import TEXT_KEYS
from circuiteval.reporting.console import warn

ADDED_GROUPS = ("protocol", "sweeps")  # not in the defaults list, so Hydra wants them with a plus
ALL_GROUPS = (*catalogue.GROUPS, "sweeps")
PATH_KEYS = ("path", "dir", "source", "sae", "edit")
LIST_ENTRY = re.compile(r"""\s*'[^']*'|\s*"[^"]*"|[^\[\],]+""")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See --help.")


@dataclass(frozen=True)
class Arguments:
    overrides: list[str]
    multirun: bool
    config_dir: Path | None
    show: list[str]  # Hydra's flags that print something and run nothing

    def options(self, group: str) -> dict[str, Path]:
        """Each option's file. A built-in one wins over the user's own of the same name, as in Hydra."""
        roots = [*([self.config_dir] if self.config_dir else []), ROOT if group == "sweeps" else CONF]
        return {name: root / group / f"{name}.yaml" for root in roots for name in catalogue.options(group, root)}


def parse_arguments(argv: Sequence[str]) -> Arguments:
    parser = Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
    given = parser.parse_intermixed_args(argv)
    if given.config_dir and not given.config_dir.expanduser().is_dir():
        raise InputError(f"--config-dir {given.config_dir} isn't a folder.")
    folder = given.config_dir.expanduser().resolve() if given.config_dir else None
    arguments = Arguments([], given.multirun, folder, ["--cfg", given.cfg] if given.cfg else [])
    # The last value of a key stands, as it does in Hydra.
    arguments.overrides.extend({key_of(text): normalized(text, arguments) for text in given.overrides}.values())
    _check_config_dir(arguments)
    return arguments


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def parse_override(text: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException:
        raise InputError(
            f"Can't read the override {text.lstrip('+')!r}. Write KEY=VALUE, and quote a value that holds "
            "commas, brackets or other signs: \"KEY='VALUE'\"."
        ) from None


def normalized(text: str, arguments: Arguments) -> str:
    key, value = key_of(text), text.partition("=")[2]
    if "=" not in text or text.startswith("~") or not key:
        raise InputError(f"Can't read {text!r}. Write KEY=VALUE, with no spaces around the =.")
    if key.startswith("hydra") and key[5:6] in "./":
        return text.removesuffix(value) + _literal(value) if key.endswith(".dir") and "${" not in value else text
    if key in ALL_GROUPS:
        override = parse_override(f"{key}={value}")
        for name in override.sweep_string_iterator() if override.is_choice_sweep() else [value]:
            if name not in arguments.options(key) and not name.startswith("glob("):
                raise unknown(key, name, arguments.options(key))
        return f"+{key}={value}" if key in ADDED_GROUPS else f"{key}={value}"
    last = key.rpartition(".")[2]
    is_text = key.startswith("protocol.") and last in TEXT_KEYS
    is_path = last in PATH_KEYS or key in ("model.name", "model.revision")
    if value != "null" and (is_text or (is_path and "," not in value and "${" not in value)):
        value = _literal(value)
    if key in ("circuit.edges", "circuit.nodes"):
        # Hydra's grammar has no place for an arrow.
        value = LIST_ENTRY.sub(lambda entry: _literal(entry[0].strip()) if ARROW.search(entry[0]) else entry[0], value)
    parse_override(f"{key}={value}")
    # With two pluses Hydra takes any key, and the schemas say what is wrong with it.
    return f"++{key}={value}" if value_at(catalogue.base_config(), key) is ... else f"{key}={value}"


def _literal(value: str) -> str:
    already = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value if already else quoted(value)


def _check_config_dir(arguments: Arguments) -> None:
    """Hydra would pass over some files without a word. Refuses one that the command names, and warns of others."""
    if arguments.config_dir is None:
        return
    chosen = {(key_of(text), name) for text in arguments.overrides for name in text.partition("=")[2].split(",")}
    for group in ALL_GROUPS:
        for file in sorted((arguments.config_dir / group).glob("*.y*ml")):
            if file.suffix == ".yml":
                problem = f"{file} is ignored, since Hydra reads only .yaml files. Rename it."
            elif arguments.options(group)[file.stem] != file:
                problem = f"{file} shadows the built-in {group} {file.stem!r}, which Hydra would use. Rename it."
            elif file.read_bytes().startswith(codecs.BOM_UTF8 + b"# @package"):
                problem = f"{file} begins with a BOM, which hides its @package line. Save it as plain UTF-8."
            else:
                continue
            if (group, file.stem) in chosen:
                raise InputError(problem)
            warn(problem)
