"""Beginning, logging to and ending a W&B run, beside any that the caller has."""

import os
import secrets
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from circuiteval.reporting.console import warn
from circuiteval.reporting.tracking.contents import conclusions_of, config_of, key_of, summary_of, whole_tables_of
from circuiteval.reporting.tracking.receipt import Receipt
from circuiteval.reporting.tracking.session import PROGRAM, StillWaiting, WandbFailure, call_in_thread, library
from circuiteval.reporting.tracking.without_text import without_text
from circuiteval.results import Result

# In seconds, where the user has set none. By itself W&B waits 90 s to begin a run, and for ever to end one.
TIMEOUTS = {"init_timeout": 15.0, "finish_timeout": 60.0}
SECONDS_AFTER_INTERRUPT = 3.0
MOST_ROWS = 200_000  # of a table: W&B's own limit, `Table.MAX_ARTIFACT_ROWS`
# The user's W&B settings that say where a run belongs, and those by which `wandb agent` names the run that it made.
OF_USER = ("project", "entity", "run_group", "run_name", "run_job_type", "run_tags", "run_notes")
OF_AGENT = ("project", "entity", "run_id", "sweep_id")
# Each would put the job into a run that exists already, or add another's config to it.
UNSET: dict[str, Any] = dict.fromkeys(("resume", "resume_from", "fork_from", "config_paths", "capture_loggers"))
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
    "program": PROGRAM,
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


def decided_settings(result: Result, receipt: Receipt) -> dict[str, Any]:
    """Return those of W&B's settings that the job's config or an earlier run has decided."""
    given = {"project": result.settings.wandb_project, "entity": result.settings.wandb_entity}
    return {key: value for key, value in given.items() if value} | receipt.identity


class WandbRun:
    """A result's run: a new one, or that of its receipt. `session` is W&B's settings; `text` adds the user's text."""

    def __init__(
        self, session: Any, result: Result, receipt: Receipt, mode: str, text: bool, for_agent: bool = False
    ) -> None:
        self.is_online = mode == "online"
        self._text = text
        self._logged: dict[str, Any] = {}  # the latest value of each key, of the config too
        self._sent_tables: set[str] = set()  # by their names in the result
        resume = "allow" if self.is_online and "run_id" in receipt.identity else None
        shown = result if text else without_text(replace(result, tables={}))
        words = [shown.choices.get(group) for group in ("protocol", "model", "circuit", "ablation")]
        words += [f"(job {shown.folder.name})"] if shown.setup.job.sweep and shown.folder else []
        receipt.identity = {  # The later entries win.
            "run_id": secrets.token_hex(5),
            "project": PROGRAM,
            "run_group": shown.setup.job.sweep,
            "run_job_type": shown.choices.get("protocol"),
            "run_name": " ".join(filter(None, words)),
            **{key: value for key in OF_USER if (value := getattr(session, key))},
            **decided_settings(result, receipt),
            **{key: value for key in OF_AGENT if for_agent and (value := getattr(session, key))},
        }
        # Saved first, since the server may make the run although its answer is lost.
        receipt.save()
        timeouts = {key: seconds for key, seconds in TIMEOUTS.items() if key not in session.model_fields_set}
        root = os.path.abspath(session.root_dir if os.environ.get("WANDB_DIR") else receipt.path.parents[1])
        settings = {**receipt.identity, **FIXED, **timeouts, "mode": mode, "root_dir": root}
        with library() as wandb, _inheriting_nothing(session, for_agent):
            self._run = wandb.init(settings=settings, config=config_of(shown), resume=resume)
            self.file: str = self._run.settings.sync_file  # has the whole run, whatever becomes of the upload
            self.url: str | None = self._run.url if self.is_online else None
            receipt.identity |= {"entity": self._run.entity} if self._run.entity else {}

    def log(self, result: Result, last: bool = False) -> None:
        """Log what is new. Claims and the tables about the whole result come last, as a protocol may change them."""
        unsent = {name: table for name, table in result.tables.items() if name not in self._sent_tables}
        self._sent_tables |= unsent.keys()
        result = replace(result, tables=unsent)
        result = result if self._text else without_text(result)
        config = self._take_new(config_of(result))
        values = self._take_new(summary_of(result) | (conclusions_of(result) if last else {}))
        every = (whole_tables_of(result) if last else {}) | result.tables
        tables = {f"tables/{key_of(name)}": table.head(MOST_ROWS) for name, table in every.items() if len(table)}
        for name, table in every.items():
            if len(table) > MOST_ROWS:
                values[f"rows_left_out/{key_of(name)}"] = len(table) - MOST_ROWS
                warn(
                    f"W&B gets the first {MOST_ROWS:,} of the {len(table):,} rows of the table {name}, which is its "
                    "limit. The stored result has them all."
                )
        with library() as wandb:
            self._run.config.update(config, allow_val_change=True)
            for key, table in tables.items():
                # A column has one type in W&B, and only None may stand for a missing value.
                rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
                # W&B otherwise keeps a table's first 10,000 rows.
                with patch.multiple(wandb.Table, MAX_ROWS=len(rows), MAX_ARTIFACT_ROWS=len(rows) + 1):
                    values[key] = wandb.Table(columns=list(table), data=rows)
                    # As a file of the run. W&B would otherwise make an artifact too, whose manifest holds a local path.
                    values[key].bind_to_run(self._run, key, self._run.step)
            if values:
                self._run.log(values)

    def finish(self, result: Result, interrupted: bool = False) -> None:
        """Log the rest and end the run, and raise unless all of it has arrived."""
        exit_code = int(interrupted or result.status != "ok")
        try:
            self.log(result, last=True)
        finally:
            with library():
                log = Path(self._run.settings.log_internal)
                # W&B's own timeout can't be shortened once the run has begun.
                seconds = SECONDS_AFTER_INTERRUPT if interrupted else None
                ending = call_in_thread(lambda: self._run.finish(exit_code=exit_code), seconds)
                if not ending.done():
                    raise StillWaiting(f"W&B didn't answer within {seconds:g} seconds.")
                ending.result()
        logged = log.read_text(errors="replace") if self.is_online and log.is_file() else ""
        if any(refusal in logged for refusal in REFUSALS):
            raise WandbFailure(f"W&B refused some of the run, and {log} says why.")

    def _take_new(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the values that haven't been logged yet, and count them as logged."""
        new = {key: value for key, value in values.items() if self._logged.get(key, ...) != value}
        self._logged |= new
        return new


@contextmanager
def _inheriting_nothing(session: Any, for_agent: bool) -> Iterator[None]:
    """Hide what a new run would take over, and can't unset: the session's settings, and two files of config.

    These hold the parameters of the caller's sweep, and the defaults in the working directory's config-defaults.yaml.
    """
    with TemporaryDirectory() as scratch:
        # W&B remembers the last parameters that it read, so it is given a file without any.
        (empty := Path(scratch, "parameters.yaml")).write_text("{}")
        hidden: dict[str, Any] = {"run_id": None, "sweep_id": None, "launch": False, "sweep_param_path": str(empty)}
        if for_agent:
            hidden = {"sweep_param_path": session.sweep_param_path and os.path.abspath(session.sweep_param_path)}
        directory = scratch if os.path.exists("config-defaults.yaml") else os.curdir
        with patch.multiple(session, **UNSET, **hidden), chdir(directory):
            yield
