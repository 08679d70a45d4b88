"""From what users type to what Hydra accepts."""

import argparse
import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from circuiteval import catalogue
from circuiteval.cli.values import folder_for_hydra, for_hydra, parse_override
from circuiteval.core import CONF, ROOT, InputError, unknown, value_at
from circuiteval.reporting.console import warn

ADDED_GROUPS = ("protocol", "sweeps")  # not in the defaults list, so Hydra wants them with a plus
ALL_GROUPS = (*catalogue.GROUPS, "sweeps")
INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


class Parser(argparse.ArgumentParser):
    """A parser that raises `InputError`, where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See --help.")


@dataclass(frozen=True)
class Arguments:
    """A run's command line, with its overrides in Hydra's grammar."""

    overrides: list[str]
    multirun: bool
    config_dir: Path | None
    show: list[str]  # Hydra's flags that print something and run nothing

    def options(self, group: str) -> dict[str, Path]:
        """Return each option's file. A built-in one wins over the user's own of the same name, as in Hydra."""
        roots = [*([self.config_dir] if self.config_dir else []), ROOT if group == "sweeps" else CONF]
        return {name: root / group / f"{name}.yaml" for root in roots for name in catalogue.options(group, root)}


def parse_arguments(argv: Sequence[str]) -> Arguments:
    parser = Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-r", "--run", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
    shown.add_argument("-i", "--info", nargs="?", const="all", choices=INFO)
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("-p", "--package")
    given = parser.parse_intermixed_args(argv)
    if given.config_dir and not given.config_dir.expanduser().is_dir():
        raise InputError(f"--config-dir {given.config_dir} isn't a folder.")
    folder = given.config_dir.expanduser().resolve() if given.config_dir else None
    if given.run and given.multirun:
        raise InputError("--run and --multirun exclude each other. Leave one out.")
    arguments = Arguments([], given.multirun, folder, _shown(given))
    sweeps = given.multirun or any(
        key_of(text) == "sweeps" or text == "hydra.mode=MULTIRUN" for text in given.overrides
    )
    # The last value of a key stands, as it does in Hydra.
    arguments.overrides.extend({key_of(text): normalized(text, arguments, sweeps) for text in given.overrides}.values())
    _check_config_dir(arguments)
    return arguments


def key_of(override: str) -> str:
    """Return an override's key. That of a deletion keeps its `~`, since it gives the key no value."""
    return override.partition("=")[0].lstrip("+")


def normalized(text: str, arguments: Arguments, multirun: bool) -> str:
    """Return an override as Hydra wants it, with the right pluses and quotes."""
    key = key_of(text)
    value = text.partition("=")[2]
    if key.startswith("~"):
        parse_override(text)
        # Without a circuit, a run is one of `circuit=none`. Without any other group, there is no run.
        if key[1:] in ALL_GROUPS and key != "~circuit":
            raise InputError(f"{key} would leave the run without its {key[1:]}. Leave it out, or choose another.")
        return "circuit=none" if key == "~circuit" else text
    if "=" not in text or not key:
        raise InputError(f"Can't read {text!r}. Write KEY=VALUE, with no spaces around the =.")
    if key.startswith("hydra") and key[5:6] in "./":
        return text.removesuffix(value) + folder_for_hydra(value) if key.endswith(".dir") else text
    if key in ALL_GROUPS:
        override = parse_override(f"{key}={value}")
        for name in override.sweep_string_iterator() if override.is_choice_sweep() else [value]:
            if name not in arguments.options(key) and not name.startswith("glob("):
                raise unknown(key, name, arguments.options(key))
        return f"+{key}={value}" if key in ADDED_GROUPS else f"{key}={value}"
    value = for_hydra(key, value, multirun)
    parse_override(f"{key}={value}")
    # With two pluses Hydra takes any key, and the schemas say what is wrong with it.
    return f"++{key}={value}" if value_at(catalogue.base_config(), key) is ... else f"{key}={value}"


def _shown(given: argparse.Namespace) -> list[str]:
    if not given.cfg and (given.resolve or given.package):
        raise InputError(f"{'--resolve' if given.resolve else '--package'} goes with --cfg. Add --cfg job.")
    flags = {"--cfg": given.cfg, "--package": given.package, "--info": given.info}
    return [word for flag in flags.items() if flag[1] for word in flag] + (["--resolve"] if given.resolve else [])


def _check_config_dir(arguments: Arguments) -> None:
    """Warn of files that Hydra would silently ignore, and refuse one that the command names."""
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
