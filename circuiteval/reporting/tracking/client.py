"""W&B's library in this process, without its chatter or its prompts. Only `report` may use it: it ends the session."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

# Names the background process of a parent such as `wandb agent`, which has its own settings and outlives a deadline.
SHARED_SERVICE = "WANDB_SERVICE"
LOG_IN = "Run `wandb login`, or set WANDB_API_KEY."


class WandbFailure(Exception):
    """W&B's server failed, or didn't answer."""


@contextmanager
def library() -> Iterator[Any]:
    """The wandb module. It reads its environment once, so it is set up afresh for each use."""
    import wandb

    with patch.dict(os.environ, {"WANDB_SILENT": "true", "WANDB_MODE": "online", "WANDB_ERROR_REPORTING": "false"}):
        os.environ.pop(SHARED_SERVICE, None)
        try:
            yield wandb
        finally:
            wandb.teardown()


def logged_in() -> bool:
    """Whether there is a key. It asks neither the user nor the server."""
    with library() as wandb:
        return bool(wandb.login(prompt=False, verify=False))
