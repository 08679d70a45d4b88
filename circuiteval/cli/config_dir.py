"""Files in a user's own config folder that Hydra would pass over without a word."""

import codecs

from circuiteval.cli.arguments import ALL_GROUPS, Arguments, key_of
from circuiteval.core.errors import InputError
from circuiteval.reporting.console import warn


def check_config_dir(arguments: Arguments) -> None:
    """Refuses such a file where the command names it, and warns of the others."""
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
