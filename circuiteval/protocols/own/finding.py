"""Where a user's protocol comes from: `register_protocol`, or the `_target_` of a config.

Only a config that is about to run is read here. A stored result may name a target too, which stays text.
"""

import re
import sys
import traceback
from collections.abc import Callable, Mapping
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from circuiteval import catalogue
from circuiteval.core import InputError, shown
from circuiteval.protocols.own.protocol import CUSTOM

TARGET = "_target_"
NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
# Built-in metrics' ids begin with the first three, and the others are keys of a bundle's config.
RESERVED = (CUSTOM, "c14", "hyp", "name", "description", "only")

registered: dict[str, Callable[..., Any]] = {}


def register_protocol(name: str, function: Callable[..., Any]) -> None:
    """Make a protocol of your own known to `evaluate`. Registering a name again replaces its function.

    Args:
        name: What `protocols=` calls it: lower-case letters, digits and `_`. In capitals, it begins its metrics' ids.
        function: It returns a `Measure`, or a list of them. Its parameters are the protocol's settings, and the
            first paragraph of its docstring goes into the report's methods.

    Raises:
        InputError: If the name is built in or can't be a name, or the function is none.
    """
    check_name(name)
    if not callable(function):
        raise InputError(f"function must be a function that returns Measures, not {shown(function)}.")
    registered[name] = function


def check_name(name: object) -> None:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise InputError(
            f"{shown(name)} can't be a protocol's name. Use up to 40 lower-case letters, digits and _, a letter first."
        )
    if name in (*catalogue.options("protocol"), *RESERVED):
        raise InputError(f"The name {name!r} is taken by circuiteval. Give your protocol another name.")


def own_function(config: Mapping[str, Any], key: str | None = None) -> tuple[str, Callable[..., Any]] | None:
    """Return the name and function that a config gives, or None if it is built in. `key` is its name in a bundle."""
    if TARGET not in config:
        name = str(config["name"])
        return (name, registered[name]) if name in registered else None
    target = config[TARGET]
    if not (isinstance(target, str) and "." in target and all(map(str.isidentifier, target.split(".")))):
        raise InputError(f"{TARGET} must name a module and a function, as in my_protocols.top1, not {shown(target)}.")
    name = config.get("name") or key or target.rpartition(".")[2].lower()
    check_name(name)
    return name, _imported(target)


def look_for_targets_in(folder: Path | None) -> None:
    """Put a folder last on the import path, so that a user's file never hides an installed package."""
    if folder is not None and str(folder) not in sys.path:
        sys.path.append(str(folder))


def _imported(target: str) -> Callable[..., Any]:
    look_for_targets_in(Path.cwd())  # `python -m` does so itself, and an installed command doesn't
    invalidate_caches()
    module, _, name = target.rpartition(".")
    try:
        home = import_module(module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise InputError(
                f"{TARGET} is {target}, but there is no module {module}. Put {module.replace('.', '/')}.py in the "
                "folder of --config-dir or in the current one, or install its package."
            ) from None
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
        raise InputError(f"Importing {module} for {TARGET} raised {type(error).__name__}: {error}{where}") from error
    if not callable(function := getattr(home, name, None)):
        raise InputError(
            f"{TARGET} is {target}, but {getattr(home, '__file__', None) or module} has no function {name}."
        )
    return function
