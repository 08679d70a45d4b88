"""A scheduler's signal stops a job as Ctrl-C does, and is never taken for the failure of a protocol."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

from circuiteval.core import InputError
from circuiteval.results.store import load_result

# SLURM ends a job with the first, and submitit asks for one of the others shortly before.
SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class Stopped(KeyboardInterrupt):
    """A stop by a signal. It isn't an `Exception`, so no handler of errors catches it."""


@contextmanager
def stopped_by_signals() -> Iterator[None]:
    """Turn a scheduler's signals into `Stopped`.

    A launcher's own handler still runs. What that raises comes out here, once the result is stored.
    """
    before: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in SIGNALS:
            handler = signal.getsignal(number)
            if callable(handler) or (number, handler) == (signal.SIGTERM, signal.SIG_DFL):
                before[number] = signal.signal(number, _stopping(handler))
    try:
        yield
    except Stopped as stop:
        raise stop.__cause__ or stop from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def is_requeued(folder: Path, sweep: str | None) -> bool:
    """Return whether the scheduler has started this job before."""
    if os.environ.get("SLURM_RESTART_COUNT", "0") != "0":
        return True
    with suppress(InputError):
        return sweep is not None and load_result(folder, tables=False).setup.job.sweep == sweep
    return False


def _stopping(handler: object) -> Callable[[int, FrameType | None], None]:
    def stop(number: int, frame: FrameType | None) -> None:
        stopped = Stopped(f"Stopped by {signal.Signals(number).name}.")
        if not callable(handler):
            raise stopped
        try:
            handler(number, frame)
        except BaseException as error:
            raise stopped from error

    return stop
