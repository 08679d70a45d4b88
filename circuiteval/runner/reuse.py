"""Finding a protocol's earlier findings again, and only when nothing that they depend on has changed."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from circuiteval.core import CONF, DATA, InputError, digest, file_digest
from circuiteval.protocols import Needs
from circuiteval.results import Result
from circuiteval.results.identity import OF_MODEL
from circuiteval.results.store import RESULT_FILE, load_result
from circuiteval.runner.inputs import files_in
from circuiteval.runner.job import Job
from circuiteval.runner.selection import Selected

FRAMEWORK_VERSION = 4  # raise it when what all protocols share changes their figures, such as the intervals
OF_ANY = (*OF_MODEL, "seed", "resamples")
OF_CIRCUIT = (*OF_ANY, "circuit_hash", "selection_hash", "circuit_roles", "task")
OF_PROMPTS = (*OF_CIRCUIT, "prompts_hash", "excluded_hash", "ablation_hash", "fitted_hash")
DEPENDS_ON = {Needs.MODEL: OF_ANY, Needs.CIRCUIT: OF_CIRCUIT, Needs.PROMPTS: OF_PROMPTS}
STORED_KEY = re.compile(rb'"key":\s*"(\w+)"')


def key_of(each: Selected, job: Job, provenance: Mapping[str, Any], keys: Mapping[str, str]) -> str:
    """`keys` are those of the run's earlier protocols."""
    protocol, settings, prompts = each.protocol, each.settings.model_dump(), job.config.prompts
    # Tables name prompts by row and template file, and some protocols draw more prompts from the latter.
    named = [settings, prompts.path if protocol.needs is Needs.PROMPTS else None]
    return digest(
        {
            "protocol": [each.name, protocol.version, FRAMEWORK_VERSION, provenance["versions"]["circuiteval"]],
            "settings": settings,
            "inputs": [provenance[name] for name in DEPENDS_ON[protocol.needs]],
            "files": [file_digest(path) for path in files_in(named)],
            "own": protocol.inputs(each.settings),
            "uneven": [prompts.multi_token, prompts.align] if protocol.needs is Needs.PROMPTS else None,
            "built_in": _built_in_data(),
            "baseline": None if protocol.needs is Needs.MODEL else job.config.baseline.model_dump(),
            "engine": job.config.engine,
            "after": [keys.get(name) for name in (*protocol.upstream, *protocol.follows)],
        }
    )


def find_earlier(keys: Mapping[str, str], roots: Iterable[Path]) -> tuple[dict[str, Result], list[str]]:
    """For each protocol, the newest result below `roots` that finished it with this key; and what was skipped."""
    holding = []
    for file in {file.resolve() for root in roots for file in root.rglob(RESULT_FILE)}:
        # Another run may be setting it aside, or it may be another user's.
        with suppress(OSError):
            state = file.stat()
            if held := _keys_in(file, state.st_mtime_ns, state.st_size).intersection(keys.values()):
                holding.append((state.st_mtime_ns, file, held))
    found: dict[str, Result] = {}
    skipped = []
    for _, file, held in sorted(holding, reverse=True):
        if not (wanted := [name for name, key in keys.items() if key in held and name not in found]):
            continue
        try:
            result = load_result(file)
        except InputError as error:
            skipped.append(f"Not reused: {error}")
            continue
        finished = {name: info.key for name, info in result.protocols.items() if not info.error}
        found |= {name: result for name in wanted if finished.get(name) == keys[name]}
    return found, skipped


@cache
def _keys_in(file: Path, *state: int) -> frozenset[str]:
    """Found without parsing, and once for all the jobs of a process, unless the file's `state` changes."""
    return frozenset(key.decode() for key in STORED_KEY.findall(file.read_bytes()))


@cache
def _built_in_data() -> str:
    files = [*DATA.rglob("*"), *(CONF / "circuit").iterdir()]
    return digest(sorted((file.name, file_digest(file)) for file in files if file.is_file()))
