"""Using W&B's library without its chatter, its prompts or its global state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args
from unittest.mock import patch

from circuiteval.core import InputError

Mode = Literal["online", "offline", "disabled"]
OTHER_NAMES: dict[str, Mode] = {"run": "online", "shared": "online", "dryrun": "offline"}  # W&B's own
MODES = {mode: mode for mode in get_args(Mode)} | OTHER_NAMES
# Names the background process of a parent such as `wandb agent`, which has its own settings and outlives a deadline.
SHARED_SERVICE = "WANDB_SERVICE"
LOG_IN = "Run `wandb login`, or set WANDB_API_KEY."


class WandbFailure(Exception):
    """W&B's server failed, or didn't answer."""


@contextmanager
def library(**environment: str) -> Iterator[Any]:
    """The wandb module. It reads its environment once, so it is set up afresh for each use."""
    import wandb

    with patch.dict(os.environ, {"WANDB_SILENT": "true", **environment}):
        os.environ.pop(SHARED_SERVICE, None)
        try:
            yield wandb
        finally:
            wandb.teardown()


def logged_in() -> bool:
    """Whether there is a key. It asks neither the user nor the server."""
    with library(WANDB_MODE="online") as wandb:
        return bool(wandb.login(prompt=False, verify=False))


def mode_of(configured: str) -> Mode:
    if configured != "auto":
        return MODES[configured]
    given = os.environ.get("WANDB_MODE")
    if not given:
        return "online" if logged_in() else "offline"
    if given not in MODES:
        raise InputError(f"WANDB_MODE is {given!r}. Set it to online, offline or disabled.")
    return MODES[given]
