"""Whether each verdict survives what a sweep varied. Built from the jobs' stored results alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from circuiteval.results.identity import kindred
from circuiteval.results.metric import Verdict
from circuiteval.results.patterns import find_patterns
from circuiteval.results.record import Pattern, Result

SUMMARY_FILE = "summary.csv"
VERBS = {"pass": "holds", "fail": "fails", "undefined": "undefined"}

Setting = tuple[str, ...]  # a value for each axis


@dataclass(frozen=True)
class Survival:
    """A gate's or a protocol's verdicts across a sweep."""

    name: str
    protocol: str
    verdicts: Mapping[Setting, Verdict]
    outcome: str  # such as "holds everywhere" or "depends on ablation"
    everywhere: Verdict | None = None  # the verdict that every job gave, if they all gave one


class Sweep:
    def __init__(self, results: Sequence[Result]) -> None:
        self.results = list(results)
        chosen = [_chosen(result) for result in results]
        keys = dict.fromkeys(key for each in chosen for key in each if key not in ("protocol", "protocol.only"))
        self.axes = [key for key in keys if len({each.get(key, "default") for each in chosen}) > 1]
        self.failed = [result for result in results if result.status != "ok"]

    def setting(self, result: Result) -> Setting:
        return tuple(_chosen(result).get(axis, "default") for axis in self.axes)

    def label(self, setting: Setting) -> str:
        return " ".join(f"{axis}={value}" for axis, value in zip(self.axes, setting, strict=True)) or "all jobs"

    @property
    def settings(self) -> list[Setting]:
        return list(dict.fromkeys(map(self.setting, self.results)))

    @property
    def gates(self) -> list[Survival]:
        found = defaultdict(list)
        for result in self.results:
            for gate in result.gates:
                if not result.protocols[gate.protocol].error:
                    found[gate.id, gate.protocol].append((self.setting(result), gate.verdict))
        return [self._survival(*key, verdicts) for key, verdicts in found.items()]

    @property
    def protocols(self) -> list[Survival]:
        found = defaultdict(list)
        for result in self.results:
            for name, verdict in result.verdicts.items():
                if verdict != "info" and not result.protocols[name].error:
                    found[name].append((self.setting(result), verdict))
        return [self._survival(name, name, verdicts) for name, verdicts in found.items()]

    @property
    def patterns(self) -> list[tuple[Setting, list[Pattern]]]:
        """Worked out across the jobs that share a model, circuit, prompt set and ablation."""
        return [
            (setting, find_patterns(metric for result in group for metric in result.metrics))
            for setting in self.settings
            for group in kindred([r for r in self.results if r.patterns and self.setting(r) == setting])
        ]

    def to_frame(self) -> pd.DataFrame:
        """One row per job and metric. A job that has no metrics has one row, with its error."""
        outcomes = {gate.name: gate.outcome for gate in self.gates}
        rows: list[dict[Any, Any]] = []
        for number, result in enumerate(self.results):
            job: dict[Any, Any] = {
                "job": result.folder.name if result.folder else str(number),
                **{group: result.choices.get(group) for group in ("model", "circuit", "ablation", "prompts")},
                **dict(zip(self.axes, self.setting(result), strict=True)),
                "status": result.status,
            }
            for metric in result.to_frame().to_dict("records") or [{"protocol": result.choices.get("protocol")}]:
                survival = outcomes.get(metric.get("metric", ""))
                rows.append({**job, **metric, "survival": survival, "error": result.error, "universe": result.universe})
        columns = max((list(row) for row in rows), key=len, default=[])
        return pd.DataFrame(rows, columns=columns)

    def _survival(self, name: str, protocol: str, found: Sequence[tuple[Setting, Verdict]]) -> Survival:
        verdicts = dict(found)
        seen = {verdict for _, verdict in found}
        if len(seen) > 1:
            causes = [axis for i, axis in enumerate(self.axes) if _changes_along(i, found)]
            outcome = f"depends on {', '.join(causes or self.axes) or 'the run'}"
        elif missing := {self.setting(result) for result in self.failed} - set(verdicts):
            # "Everywhere" would claim something of jobs that gave no verdict.
            outcome = f"{VERBS[found[0][1]]} in {len(verdicts)}, unknown in {len(missing)}"
        else:
            return Survival(name, protocol, verdicts, f"{VERBS[found[0][1]]} everywhere", found[0][1])
        return Survival(name, protocol, verdicts, outcome)


def _chosen(result: Result) -> dict[str, str]:
    return result.provenance.get("overrides", {})


def _changes_along(axis: int, found: Sequence[tuple[Setting, Verdict]]) -> bool:
    """Whether the verdict differs between two jobs that differ in this axis alone."""
    lines = defaultdict(set)
    for setting, verdict in dict(found).items():
        lines[setting[:axis] + setting[axis + 1 :]].add(verdict)
    return any(len(verdicts) > 1 for verdicts in lines.values())
