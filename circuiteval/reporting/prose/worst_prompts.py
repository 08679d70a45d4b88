"""The prompts on which the circuit falls furthest short of the full model."""

from dataclasses import dataclass
from typing import Any

from circuiteval.protocols.framework.registry import protocols
from circuiteval.results import Result

SHOWN = 8


@dataclass(frozen=True)
class WorstPrompts:
    table: str
    run: str
    total: int  # how many prompts the table has
    rows: list[dict[Any, Any]]  # the table's columns, and `ld`, the LD in that run


def worst_prompts(result: Result) -> list[WorstPrompts]:
    """Return the prompts that lose most LD in each run. A ratio would favour prompts whose full LD is near 0."""
    found = []
    for spec in protocols().values():
        if spec.worst_prompts and (name := f"{spec.id}.prompts") in result.tables:
            column, run = spec.worst_prompts
            table = result.tables[name].rename(columns={column: "ld"})
            worst = table.loc[(table["ld"] - table["ld_full"]).nsmallest(SHOWN).index]
            found.append(WorstPrompts(name, run, len(table), worst.to_dict("records")))
    return found
