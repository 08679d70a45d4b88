"""W&B's library in this process: its mode, its login, and a session that leaves the caller's own as it was."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from circuiteval.core import InputError

LOG_IN = "Run `wandb login`, or set WANDB_API_KEY."
# W&B's other names for the modes are here too.
MODES = {"online": "online", "run": "online", "shared": "online"}
MODES |= {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}
# W&B's error reports hold paths, and Weave would trace the caller's code into our project.
NO_REPORTING = {"WANDB_ERROR_REPORTING": "false", "WANDB_DISABLE_WEAVE": "true"}


class WandbFailure(Exception):
    """W&B's server failed, or didn't answer."""

    @classmethod
    def from_error(cls, error: Exception) -> "WandbFailure":
        said = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        return cls(f"W&B failed: {said}.")


def chosen_mode(directory: Path) -> str | None:
    """Return the mode that the user gave W&B, by WANDB_MODE or by a command such as `wandb offline` in `directory`."""
    if variable := os.environ.get("WANDB_MODE"):
        if variable not in MODES:
            raise InputError(f"WANDB_MODE is {variable!r}. Set it to online, offline or disabled.")
        return MODES[variable]
    import wandb

    # W&B's own loading would go online in two cases: it drops a whole file for one bad line, and it doesn't
    # read the file that `wandb offline` writes under WANDB_DIR.
    for_all = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb", "settings").expanduser()
    found = []
    for root in (directory, directory / os.path.expanduser(os.environ.get("WANDB_DIR", ""))):
        files = wandb.Settings(root_dir=root, settings_system=str(for_all)).read_system_settings()
        if mode := files.all().get("mode"):
            if mode not in MODES:
                raise InputError(f"The mode in {files.sources[-1]} is {mode!r}. Run `wandb online` or `wandb offline`.")
            found.append(MODES[mode])
    return next((mode for mode in ("disabled", "offline", "online") if mode in found), None)


@contextmanager
def session(directory: Path, mode: str) -> Iterator[Any]:
    """Yield W&B's session: the caller's if there is one, or else a silent one that ends with this block.

    W&B keeps one session for a whole process. A new one takes the settings files of `directory`.
    """
    import wandb
    from wandb.sdk.wandb_setup import singleton

    is_callers = singleton().settings_if_loaded is not None
    # A parent's service, such as that of `wandb agent`, has settings of its own.
    own = {} if is_callers else {"WANDB_SILENT": "true", "WANDB_MODE": mode, "WANDB_SERVICE": None}
    try:
        with process_kept(**own), chdir(directory):
            started = wandb.setup()
        yield started
    finally:
        # A user's metric may have begun a run meanwhile.
        if not is_callers and wandb.run is None:
            with process_kept():
                wandb.teardown()


def has_login(started: Any) -> bool:
    """Return whether a session has a key, asking neither the user nor the server.

    `wandb.login` won't say while the caller has a run, and it rewrites the user's settings file.
    """
    from wandb.sdk.lib.wbauth import authenticate_session

    host = started.settings.base_url
    return authenticate_session(host=host, source="circuiteval", prompt=False, update_session=False) is not None


@contextmanager
def process_kept(**variables: str | None) -> Iterator[None]:
    """Set variables for a call to W&B, then undo those and what W&B changes in the process. None unsets one."""
    variables |= NO_REPORTING
    before = {name: os.environ.get(name) for name in (*variables, "WANDB_SERVICE")}
    _set_variables(variables)
    try:
        with patch.multiple(sys, exit=sys.exit, excepthook=sys.excepthook):
            yield
    finally:
        _set_variables(before)


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
