"""The prompts on which the circuit falls furthest short of the full model."""

from dataclasses import dataclass
from typing import Any

from circuiteval.results import Result

SHOWN = 8
RUNS = {"faith.prompts": ("ld_circuit", "circuit alone"), "c20.prompts": ("ld_restored", "restored")}


@dataclass(frozen=True)
class WorstPrompts:
    table: str
    run: str
    of: int
    rows: list[dict[Any, Any]]  # the table's columns, and `ld`, the LD in that run


def worst_prompts(result: Result) -> list[WorstPrompts]:
    """Ranked by the LD that is lost. A ratio would put first whichever prompts have a full LD near 0."""
    found = []
    for name, (column, run) in RUNS.items():
        if name in result.tables:
            table = result.tables[name].rename(columns={column: "ld"})
            worst = table.loc[(table["ld"] - table["ld_full"]).nsmallest(SHOWN).index]
            found.append(WorstPrompts(name, run, len(table), worst.to_dict("records")))
    return found
