"""W&B's library in this process: its mode, its login, and a session that leaves the caller's own as it was."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import chdir, contextmanager
from pathlib import Path
from threading import Thread
from typing import Any
from unittest.mock import patch

from circuiteval.core import InputError

LOG_IN = "You aren't logged in to W&B. Run `wandb login`, or set WANDB_API_KEY."
PROGRAM = "circuiteval"  # what W&B is told in place of the script's path
# W&B's other names for the modes are here too.
MODES = {"online": "online", "run": "online", "shared": "online"}
MODES |= {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}
# W&B's error reports hold paths, and Weave would trace the caller's code into our project.
NO_REPORTING = {"WANDB_ERROR_REPORTING": "false", "WANDB_DISABLE_WEAVE": "true"}


class WandbFailure(Exception):
    """W&B's server or library failed, or didn't answer."""


class StillWaiting(WandbFailure):
    """W&B hasn't answered yet, and the job can't wait any longer."""


def chosen_mode(directory: Path) -> str | None:
    """Return the mode that the user gave W&B, by WANDB_MODE or by a command such as `wandb offline` in `directory`."""
    if variable := os.environ.get("WANDB_MODE"):
        if variable not in MODES:
            raise InputError(f"WANDB_MODE is {variable!r}. Set it to online, offline or disabled.")
        return MODES[variable]
    # W&B's own loading would go online in two cases: it drops a whole file for one bad line, and it doesn't
    # read the file that `wandb offline` writes under WANDB_DIR.
    for_all = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb", "settings").expanduser()
    found = []
    for root in (directory, directory / os.path.expanduser(os.environ.get("WANDB_DIR", ""))):
        with library() as wandb:
            files = wandb.Settings(root_dir=root, settings_system=str(for_all)).read_system_settings()
        if mode := files.all().get("mode"):
            if mode not in MODES:
                raise InputError(f"The mode in {files.sources[-1]} is {mode!r}. Run `wandb online` or `wandb offline`.")
            found.append(MODES[mode])
    return next((mode for mode in ("disabled", "offline", "online") if mode in found), None)


@contextmanager
def session(directory: Path, mode: str) -> Iterator[Any]:
    """Yield the settings of W&B's session: the caller's if there is one, or else a silent one that ends with the block.

    W&B keeps one session for a whole process. Only a new one reads the variables, and the files of `directory`.
    """
    # Without WANDB_SERVICE, since a parent's service, such as that of `wandb agent`, has settings of its own.
    variables = {"WANDB_PROGRAM": PROGRAM, "WANDB_SILENT": "true", "WANDB_MODE": mode, "WANDB_SERVICE": None}
    with library(**variables) as wandb, chdir(directory):
        settings = wandb.setup().settings
    seconds = None
    try:
        yield settings
    except (KeyboardInterrupt, StillWaiting):
        seconds = 0.2  # enough for W&B to take back its exit hook, which would wait for the server
        raise
    finally:
        # A user's metric may have begun a run meanwhile.
        if settings.program == PROGRAM and wandb.run is None:
            with library():
                ending = call_in_thread(wandb.teardown, seconds)
            if seconds is None and ending.exception():
                raise WandbFailure("W&B's background process failed.")


def has_login(settings: Any) -> bool:
    """Return whether there is a key for a session's server, asking neither the user nor the server."""
    with library():
        # Not public, but `wandb.login` won't say while the caller has a run, and rewrites the user's settings file.
        from wandb.sdk.lib.wbauth import authenticate_session

        return bool(authenticate_session(host=settings.base_url, source=PROGRAM, prompt=False, update_session=False))


def call_in_thread(function: Callable[[], object], seconds: float | None) -> Future[object]:
    """Wait at most `seconds` for a call, and return its future. Unlike a pool's, its thread lets Python exit."""
    future: Future[object] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=call, daemon=True).start()
    wait([future], seconds)
    return future


@contextmanager
def library(**variables: str | None) -> Iterator[Any]:
    """Yield the wandb module, and raise whatever goes wrong in it as a `WandbFailure`.

    The variables are set meanwhile, and None unsets one. They are undone at the end, as are W&B's changes to `sys`.
    """
    variables |= NO_REPORTING
    before = {name: os.environ.get(name) for name in (*variables, "WANDB_SERVICE")}
    _set_variables(variables)
    try:
        import wandb

        with patch.multiple(sys, exit=sys.exit, excepthook=sys.excepthook):
            yield wandb
    except (InputError, WandbFailure):
        raise
    except Exception as error:  # W&B raises many kinds, and a bare Exception too.
        said = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise WandbFailure(f"W&B failed: {said}.") from error
    finally:
        _set_variables(before)


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
