"""Exit statuses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from circuiteval.results import Result

CRASHED = 1
BAD_INPUT = 2
NOT_HELD = 3  # with strict=true
INTERRUPTED = 130


def exit_status(results: Sequence["Result"]) -> int:
    statuses = {result.status for result in results}
    if not results or statuses - {"ok", "invalid"}:
        return CRASHED
    if "invalid" in statuses:
        return BAD_INPUT
    return 0 if all(result.holds for result in results if result.settings.strict) else NOT_HELD
