"""The files that a job's settings name."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from circuiteval.runner.job import Job
from circuiteval.runner.selection import Selected


def inputs_of(job: Job, selected: Iterable[Selected]) -> set[Path]:
    """Return every file that the job may read, and any folder of stored results."""
    sources = [Path(each.source).expanduser() for each in selected if each.source]
    return {path.resolve() for path in [*files_in(job.config.model_dump()), *sources]}


def files_in(value: object) -> Iterator[Path]:
    """Yield the files that any text in a value names, since a user's protocol may read any of its settings."""
    if isinstance(value, str) and os.path.isfile(os.path.expanduser(value)):
        yield Path(value).expanduser()
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from files_in(part)
