"""Exit statuses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from circuiteval.results import Result

CRASHED, BAD_INPUT, GATE_NOT_PASSED, INTERRUPTED = 1, 2, 3, 130


def exit_status(results: Sequence["Result"]) -> int:
    statuses = {result.status for result in results}
    if not results or statuses - {"ok", "invalid"}:
        return CRASHED
    if "invalid" in statuses:
        return BAD_INPUT
    strict = [result for result in results if result.config["strict"]]
    held = all(gate.verdict == "pass" or not r.protocols[gate.protocol].strict for r in strict for gate in r.gates)
    return 0 if held else GATE_NOT_PASSED
