"""One W&B run, beside any that the caller has. W&B's own timeouts bound every wait for the server."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from circuiteval.reporting.tracking.contents import Update
from circuiteval.reporting.tracking.session import WandbFailure, process_kept

# In seconds, where the user has set none. By itself W&B waits 90 s to begin a run, and for ever to end one.
TIMEOUTS = {"init_timeout": 15.0, "finish_timeout": 60.0}
# The settings that say which run it is, and where it belongs.
IDENTITY = (
    *("run_id", "project", "entity", "sweep_id"),
    *("run_group", "run_name", "run_job_type", "run_tags", "run_notes"),
)
# Each would put the job into a run that exists already, or add another's config to it.
OF_ANOTHER_RUN = dict.fromkeys(("resume", "resume_from", "fork_from", "config_paths", "capture_loggers"))
OF_AN_AGENT = {"run_id": None, "sweep_id": None, "sweep_param_path": None, "launch": False}
# W&B collects nothing by itself, since the code, its paths and the host's name are the user's.
FIXED = {
    "reinit": "create_new",
    "silent": True,
    "console": "off",
    "symlink": False,
    "use_dot_wandb": False,
    "disable_git": True,
    "save_code": False,
    "host": "",
    "program": "circuiteval",
    "label_disable": True,
    "sync_tensorboard": False,
    "sagemaker_disable": True,
    "disable_job_creation": True,
    "x_save_requirements": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "finish_timeout_raises": True,
    "stop_fn": lambda: None,
}
# `finish` returns as usual when the server has refused data. Only these lines of W&B's log tell.
REFUSALS = ("filestream: fatal error", "file transfer: upload: failed")


def run_identity(
    session: Any, given: Mapping[str, Any], defaults: Mapping[str, Any], for_agent: bool = False
) -> dict[str, Any]:
    """Return the settings that name a run. `given` beat the user's own W&B settings, which beat `defaults`."""
    keys = [key for key in IDENTITY if for_agent or key not in OF_AN_AGENT]
    of_user = {key: value for key in keys if (value := getattr(session.settings, key))}
    # An agent has made the run already.
    settled: dict[str, Any] = {
        key: of_user[key] for key in ("run_id", "project", "entity") if for_agent and key in of_user
    }
    return {**defaults, **of_user, **given, **settled}


class WandbRun:
    """A run that has begun. Whatever goes wrong in W&B's library is raised as a `WandbFailure`."""

    def __init__(
        self,
        session: Any,
        folder: Path,
        mode: str,
        identity: Mapping[str, Any],
        config: Mapping[str, Any],
        *,
        for_agent: bool = False,
        resume: bool = False,
    ) -> None:
        import wandb
        from wandb.sdk.wandb_config import Config

        own = session.settings
        timeouts = {key: seconds for key, seconds in TIMEOUTS.items() if key not in own.model_fields_set}
        root = os.path.abspath(own.root_dir if os.environ.get("WANDB_DIR") else folder)
        unset: dict[str, Any] = OF_ANOTHER_RUN | ({} if for_agent else OF_AN_AGENT)
        # A run inherits the session's settings, and can't unset one. It would also take in the parameters of the
        # caller's sweep, and any config-defaults.yaml in the working directory.
        with (
            _calling_wandb(),
            patch.multiple(own, **unset),
            patch.object(session, "_sweep_config", None),
            patch.object(Config, "_load_defaults"),
        ):
            settings = {**identity, **FIXED, **timeouts, "mode": mode, "root_dir": root}
            self._run = wandb.init(settings=settings, config=dict(config), resume="allow" if resume else None)
        self.is_online = mode == "online"
        self.identity = {**identity, **({"entity": self._run.entity} if self._run.entity else {})}
        self.file: str = self._run.settings.sync_file  # has the whole run, whatever became of the upload
        self.url: str | None = self._run.url if self.is_online else None

    def log(self, update: Update) -> None:
        with _calling_wandb():
            self._run.config.update(update.config, allow_val_change=True)
            tables = {key: self._table(key, *table) for key, table in update.tables.items()}
            if values := update.values | tables:
                self._run.log(values)

    def finish(self, failed: bool) -> None:
        """End the run, and raise unless all of it has arrived."""
        log = Path(self._run.settings.log_internal)
        with _calling_wandb():
            self._run.finish(exit_code=int(failed))
        logged = log.read_text(errors="replace") if self.is_online and log.is_file() else ""
        if any(refusal in logged for refusal in REFUSALS):
            raise WandbFailure(f"W&B refused some of the run, and {log} says why.")

    def _table(self, key: str, columns: list[str], rows: list[list[Any]]) -> Any:
        import wandb

        # W&B otherwise keeps a table's first 10,000 rows.
        with patch.multiple(wandb.Table, MAX_ROWS=len(rows), MAX_ARTIFACT_ROWS=len(rows) + 1):
            table = wandb.Table(columns=columns, data=rows)
            # As a file of the run. W&B would otherwise make an artifact too, whose manifest holds a local path.
            table.bind_to_run(self._run, key, self._run.step)
        return table


@contextmanager
def _calling_wandb() -> Iterator[None]:
    try:
        with process_kept():
            yield
    except Exception as error:  # W&B raises many kinds, and a bare Exception too.
        raise WandbFailure.from_error(error) from error
