"""The process that holds one W&B run. It is run as a script, and imports nothing of circuiteval.

W&B's library keeps one session for a whole process, and retries a lost server for hours. In a process of its own it
can't touch a caller's run or environment, and can be stopped at a deadline.

Standard input brings pickles: the plan, one step or more, and the exit code. Events go back as lines of JSON.
"""

import json
import os
import pickle
import re
import sys
import threading
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

EVENT = "circuiteval event: "
ORPHAN_SECONDS = 5.0
# Of a table that didn't arrive, W&B tells only its own log.
LOST_TABLE = re.compile(r'"level":"ERROR","msg":"file transfer: upload: failed')
# With W&B's other names for them.
MODES = {"online": "online", "run": "online", "shared": "online"}
MODES |= {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}
# The settings that say which run it is, and where it belongs.
IDENTITY = (
    *("run_id", "project", "entity", "sweep_id"),
    *("run_group", "run_name", "run_job_type", "run_tags", "run_notes"),
)
# W&B collects nothing by itself: this process isn't the job, and paths and the host's name are the user's.
FIXED = {
    "console": "off",
    "symlink": False,
    "use_dot_wandb": False,
    "disable_git": True,
    "save_code": False,
    "host": "",
    "sagemaker_disable": True,
    "disable_job_creation": True,
    "x_save_requirements": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "finish_timeout_raises": True,
    "stop_fn": lambda: None,
}


def chosen_mode(directory: Path) -> str | None:
    """The mode that the user gave W&B, by WANDB_MODE or by a command such as `wandb offline` in that directory."""
    import wandb

    if variable := os.environ.get("WANDB_MODE"):
        if variable not in MODES:
            raise ValueError(f"WANDB_MODE is {variable!r}. Set it to online, offline or disabled.")
        return MODES[variable]
    # W&B's own loading would go online in two cases: it drops a whole file for one bad line, and it doesn't
    # read the file that `wandb offline` writes under WANDB_DIR.
    for_all = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb", "settings").expanduser()
    found = []
    for root in (directory, directory / os.path.expanduser(os.environ.get("WANDB_DIR", ""))):
        files = wandb.Settings(root_dir=root, settings_system=str(for_all)).read_system_settings()
        if mode := files.all().get("mode"):
            if mode not in MODES:
                raise ValueError(f"The mode in {files.sources[-1]} is {mode!r}. Run `wandb online` or `wandb offline`.")
            found.append(MODES[mode])
    return next((mode for mode in ("disabled", "offline", "online") if mode in found), None)


def _hold_run(plan: dict[str, Any]) -> None:
    import wandb

    chosen = chosen_mode(Path.cwd()) if plan["mode"] == "auto" else plan["mode"]
    if chosen == "disabled":
        return
    mode = os.environ["WANDB_MODE"] = chosen or "online"
    # Silent, or it would ask the server for the user's name.
    own = wandb.setup(wandb.Settings(silent=True)).settings
    if mode == "online" and (plan["outage"] or not wandb.login(prompt=False, verify=False)):
        mode = "offline"
        _tell(login_missing=chosen == "online" and not plan["outage"])
    wandb.termsetup(wandb.Settings(), None)  # Data that the server refused shows only in what W&B prints.

    of_user = {key: getattr(own, key) for key in IDENTITY if getattr(own, key)}
    identity = plan["defaults"] | of_user | plan["given"]
    if own.sweep_id:  # An agent has made the run already.
        identity |= {key: of_user[key] for key in ("run_id", "project", "entity") if key in of_user}
    root = own.root_dir if os.environ.get("WANDB_DIR") else plan["folder"]
    settings = wandb.Settings(**identity, **FIXED, mode=mode, root_dir=os.path.abspath(root), resume=plan["resume"])
    _tell(mode=mode, identity=identity)

    message = _receive()
    with chdir(Path(__file__).parent):  # W&B adds a config-defaults.yaml in the working directory to the config.
        run = wandb.init(settings=settings, config=message["config"])
    identity |= {"entity": run.entity} if run.entity else {}
    _tell(identity=identity, file=run.settings.sync_file, url=run.url if mode == "online" else None)
    while isinstance(message, dict):
        run.config.update(message["config"], allow_val_change=True)
        tables = {key: _table(run, key, *table) for key, table in message["tables"].items()}
        if values := message["values"] | tables:
            run.log(values)
        message = _receive()
    log = Path(run.settings.log_internal)
    run.finish(exit_code=message)
    if log.is_file() and LOST_TABLE.search(log.read_text(errors="replace")):
        raise RuntimeError(f"Some files weren't uploaded, and {log} says why.")
    _tell(finished=True)


def _table(run: Any, key: str, columns: list[str], rows: list[list[Any]]) -> Any:
    import wandb

    # W&B otherwise keeps a table's first 10,000 rows.
    wandb.Table.MAX_ROWS = wandb.Table.MAX_ARTIFACT_ROWS = max(len(rows), wandb.Table.MAX_ARTIFACT_ROWS)
    table = wandb.Table(columns=columns, data=rows)
    # As a file of the run. W&B would otherwise make an artifact too, whose manifest holds a local path.
    table.bind_to_run(run, key, run.step)
    return table


def _receive() -> Any:
    try:
        return pickle.load(sys.stdin.buffer)
    except EOFError:  # The job was killed.
        return 1


def _tell(**event: Any) -> None:
    print(f"\n{EVENT}{json.dumps(event)}", flush=True)


def _end_after(job: int) -> None:
    """A job that is killed can't stop this process, which may be waiting for a server."""
    while os.getppid() == job:
        time.sleep(0.5)
    time.sleep(ORPHAN_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_after, args=(int(sys.argv[1]),), daemon=True).start()
    try:
        _hold_run(_receive())
    except Exception as error:
        _tell(error=str(error) or type(error).__name__)
        os._exit(1)  # W&B's exit hook would wait for the server.
