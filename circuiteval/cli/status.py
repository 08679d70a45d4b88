"""Exit statuses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from circuiteval.results import Result

CRASHED, BAD_INPUT, NOT_HELD, INTERRUPTED = 1, 2, 3, 130


def exit_status(results: Sequence["Result"]) -> int:
    statuses = {result.status for result in results}
    if not results or statuses - {"ok", "invalid"}:
        return CRASHED
    if "invalid" in statuses:
        return BAD_INPUT
    return 0 if all(result.holds for result in results if result.config["strict"]) else NOT_HELD
