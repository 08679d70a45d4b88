"""From what users type to what Hydra accepts, and back. Prompts and paths stay as they were typed."""

import argparse
import codecs
import os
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
from circuiteval.config import key_kind
from circuiteval.core import CONF, ROOT, InputError, unknown, value_at
from circuiteval.core.command_line import escaped, unescaped
from circuiteval.core.schema import PATH_KINDS, Kind
from circuiteval.files.json_text import check_nesting, too_deep
from circuiteval.reporting.console import warn

ADDED_GROUPS = ("protocol", "sweeps")  # not in the defaults list, so Hydra wants them with a plus
ALL_GROUPS = (*catalogue.GROUPS, "sweeps")
INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
LIST_ENTRY = re.compile(r"""\s*'[^']*'|\s*"[^"]*"|[^\[\],]+""")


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


def parse_override(text: str) -> Override:
    try:
        override = OverridesParser.create().parse_overrides([text])[0]
        check_nesting(override.value())
        return override
    except RecursionError:
        raise InputError(f"{text.partition('=')[0].lstrip('+')}: {too_deep()}") from None
    except HydraException:
        raise InputError(
            f"Can't read the override {text.lstrip('+')!r}. Write KEY=VALUE, and quote a value that holds "
            "commas, brackets or other signs: \"KEY='VALUE'\"."
        ) from None


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def literal(text: str) -> str:
    """Return text in Hydra's grammar, so that nothing in it is parsed or interpolated."""
    return quoted(escaped(text))


def for_hydra(key: str, value: str, multirun: bool) -> str:
    """Return a typed value in Hydra's grammar, quoted as far as its key's kind asks."""
    kind = key_kind(key)
    if value == "null":
        return value
    if kind is Kind.TEXT:
        texts = _in_quotes(value)
        return ",".join(map(literal, texts if len(texts) == 1 or (texts and multirun) else [value]))
    if kind in PATH_KINDS:
        return _path(value)
    if kind is Kind.COMPONENTS:
        return LIST_ENTRY.sub(lambda entry: _edge(entry[0]), value)
    return value if _parsed(value) or value.startswith(("[", "{")) else literal(value)


def folder_for_hydra(value: str) -> str:
    """Return an output folder in Hydra's grammar. It is never swept."""
    if _exists(value):
        return literal(value)
    return value if len(_in_quotes(value)) == 1 else quoted(value)


def as_typed(key: str, value: str) -> str:
    """Return the plainest way to type one job's value, which `for_hydra` turns into the same again."""
    texts = _in_quotes(value)
    if len(texts) != 1:
        return value
    text = unescaped(texts[0])
    if for_hydra(key, text, multirun=False) == quoted(texts[0]):
        return text
    return quoted(text) if key_kind(key) is Kind.TEXT else value


def unquoted(value: str) -> str:
    """Return one job's value, without the quotes and escapes that Hydra needs."""
    texts = _in_quotes(value)
    return unescaped(texts[0]) if len(texts) == 1 else value


def _path(value: str) -> str:
    """Quote what names a file or folder, whatever signs it holds. Anything else may be a sweep or use `${}`."""
    for paths in ([value], value.split(",")):
        if all(map(_exists, paths)):
            return ",".join(map(literal, paths))
    if value.startswith("["):
        return LIST_ENTRY.sub(lambda entry: literal(entry[0].strip()) if _exists(entry[0].strip()) else entry[0], value)
    parsed = _parsed(value)
    return value if parsed and (parsed.is_sweep_override() or _in_quotes(value) or value[:1] == "{") else quoted(value)


def _edge(entry: str) -> str:
    """Quote an edge, since Hydra's grammar has no place for an arrow."""
    return quoted(entry.strip()) if ARROW.search(entry) and not _in_quotes(entry.strip()) else entry


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _parsed(value: str) -> Override | None:
    try:
        return parse_override(f"key={value}")
    except InputError:
        return None


def _in_quotes(value: str) -> list[str]:
    """Return the texts of a value that is nothing but quoted texts, with commas between them."""
    parsed = _parsed(value) if value.startswith(("'", '"')) else None
    if parsed is None:
        return []
    if not parsed.is_sweep_override():
        return [str(parsed.value())]
    parts = list(parsed.sweep_iterator())
    texts = [part.text for part in parts if isinstance(part, QuotedString)]
    return texts if len(texts) == len(parts) else []
