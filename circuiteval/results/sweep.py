"""Whether each verdict survives what a sweep varied. Built from the jobs' stored results alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from circuiteval.core import InputError, counted, name_list, shown
from circuiteval.results import naming
from circuiteval.results.claims import find_claims
from circuiteval.results.differences import Difference, differences_of
from circuiteval.results.identity import group_by_setup, identity
from circuiteval.results.judge import verdict_alone
from circuiteval.results.metric import ProtocolVerdict
from circuiteval.results.outdated import changes_since_stored
from circuiteval.results.patterns import find_patterns
from circuiteval.results.record import Claim, Pattern, Result
from circuiteval.results.views import Viewable, views

SUMMARY_FILE = "summary.csv"
DIFFERENCES_FILE = "compare.csv"
COMPARED = ("circuit", "ablation")  # the axes along which differences are taken
VERBS = {"pass": "holds", "fail": "fails", "undefined": "undefined", "inconclusive": "inconclusive"}

Setting = tuple[str, ...]  # a value for each axis
NOT_AXES = ("protocol", "protocol.only")
NAMES = {"model": naming.model_name, "circuit": naming.circuit_name, "prompts": naming.prompts_name}
# For each key whose contents have a hash: that hash's name in a result's identity, and the groups of keys that
# account for a difference in it.
HASHED = {
    "model": ("revision", ["model"]),
    "model.edit": ("edit", ["model"]),
    "circuit": ("circuit", ["circuit", "model"]),
    "prompts": ("prompts", ["prompts", "model", "seed"]),
    "ablation": ("ablation_settings", ["ablation"]),
}


@dataclass(frozen=True)
class Survival:
    """A gate's or a protocol's verdicts across a sweep."""

    name: str
    verdicts: Mapping[Setting, ProtocolVerdict]
    outcome: str  # such as "holds everywhere" or "depends on ablation"
    everywhere: ProtocolVerdict | None = None  # the verdict that every job gave, if they all gave one


class Sweep(Viewable):
    """Several jobs' results. `sweep[0]` and `sweep["zero"]` give one, and a loop gives each in turn."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = list(results)
        self.failed = [result for result in results if result.status != "ok"]
        self._given = _given_values(results)
        self.axes = list(self._given)
        named = [_value_names(axis, values, results) for axis, values in self._given.items()]
        self._settings = {id(result): tuple(each[i] for each in named) for i, result in enumerate(results)}

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __getitem__(self, job: int | str | tuple[object, ...]) -> Result:
        """Return a job by its number, or by what it was given: `"zero"`, `"ablation=zero"` or `("zero", "seed=1")`."""
        if isinstance(job, int):
            return self.results[job]
        wanted = set(map(str, job if isinstance(job, tuple) else [job]))
        found = [result for result in self.results if wanted <= self._names_of(result)]
        if len(found) != 1:
            labels = name_list([self.label(setting) for setting in self.settings])
            problem = f"{shown(job)} fits {counted(len(found), 'job')} of this sweep, whose settings are {labels}"
            raise InputError(f"{problem}. Give a job's number, or enough of its values as a tuple.")
        return found[0]

    def setting(self, result: Result) -> Setting:
        return self._settings[id(result)]

    def label(self, setting: Setting) -> str:
        """Return a setting as text, such as `ablation=zero seed=1`."""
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
                    found[gate.id, gate.protocol].append((self.setting(result), verdict_alone(gate)))
        return [self._survival(name, verdicts) for (name, _), verdicts in found.items()]

    @property
    def protocols(self) -> list[Survival]:
        found = defaultdict(list)
        for result in self.results:
            for name, verdict in result.verdicts.items():
                if verdict != "info" and not result.protocols[name].error:
                    found[name].append((self.setting(result), verdict))
        return [self._survival(name, verdicts) for name, verdicts in found.items()]

    @property
    def patterns(self) -> list[tuple[Setting, list[Pattern]]]:
        groups = self._jobs_by_setup(lambda result: result.patterns)
        return [(setting, find_patterns(m for result in group for m in result.metrics)) for setting, group in groups]

    @property
    def claims(self) -> list[tuple[Setting, list[Claim]]]:
        return [(setting, _joint_claims(group)) for setting, group in self._jobs_by_setup(lambda result: result.claims)]

    @cached_property
    def differences(self) -> dict[tuple[Setting, Setting], list[Difference]]:
        """Each setting's metrics minus those of the first setting that differs only in circuit or ablation."""
        others = [i for i, axis in enumerate(self.axes) if axis.partition(".")[0] not in COMPARED]
        jobs = defaultdict(list)
        for result in self.results:
            if result.metrics:
                jobs[self.setting(result)].append(result)
        first: dict[Setting, Setting] = {}
        ranges = views().metric_ranges()
        found = {}
        for setting in jobs:
            if (base := first.setdefault(tuple(setting[i] for i in others), setting)) != setting:
                every = [each for a in jobs[base] for b in jobs[setting] for each in differences_of(a, b, ranges)]
                found[base, setting] = list({each.id: each for each in every}.values())
        return found

    def differences_frame(self) -> pd.DataFrame:
        """Return the rows of `compare.csv`."""
        return pd.DataFrame(
            each.to_row() | {"setting_a": self.label(base), "setting_b": self.label(setting)}
            for (base, setting), differences in self.differences.items()
            for each in differences
        )

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each job and metric. A job that has no metrics has one row, with its error."""
        outcomes = {gate.name: gate.outcome for gate in self.gates}
        rows: list[dict[Any, Any]] = []
        for number, result in enumerate(self.results):
            job: dict[Any, Any] = {
                "job": result.folder.name if result.folder else str(number),
                **{group: result.choices.get(group) for group in ("model", "circuit", "ablation", "prompts")},
                **{axis: str(values[number]) for axis, values in self._given.items()},
                "status": result.status,
            }
            for metric in result.to_frame().to_dict("records") or [{"protocol": result.choices.get("protocol")}]:
                survival = outcomes.get(metric.get("metric", ""))
                rows.append({**job, **metric, "survival": survival, "error": result.error, "universe": result.universe})
        return pd.DataFrame(rows, columns=max(map(list, rows), key=len, default=[]))

    def _names_of(self, result: Result) -> set[str]:
        """Return every word by which `sweep[...]` may pick this job."""
        # The ablation is no axis in a sweep of one.
        values = {key: result.choices.get(key) or "" for key in ("protocol", "ablation")}
        values |= zip(self.axes, self.setting(result), strict=True)
        return {self.label(self.setting(result)), *values.values(), *(f"{k}={v}" for k, v in values.items())}

    def _jobs_by_setup(self, wanted: Callable[[Result], object]) -> list[tuple[Setting, list[Result]]]:
        """Return the `wanted` jobs in groups that share a model, circuit, prompt set and ablation."""
        return [
            (setting, group)
            for setting in self.settings
            for group in group_by_setup([r for r in self.results if wanted(r) and self.setting(r) == setting])
        ]

    def _survival(self, name: str, found: Sequence[tuple[Setting, ProtocolVerdict]]) -> Survival:
        verdicts = dict(found)
        verdict, *others = {verdict for _, verdict in found}
        if others:
            causes = [axis for i, axis in enumerate(self.axes) if _changes_along(i, verdicts)]
            return Survival(name, verdicts, f"depends on {', '.join(causes or self.axes) or 'the run'}")
        if missing := {self.setting(result) for result in self.failed} - set(verdicts):
            # "Everywhere" would claim something of jobs that gave no verdict.
            return Survival(name, verdicts, f"{VERBS[verdict]} in {len(verdicts)}, unknown in {len(missing)}")
        return Survival(name, verdicts, f"{VERBS[verdict]} everywhere", verdict)


def _joint_claims(jobs: Sequence[Result]) -> list[Claim]:
    """Return the claims of jobs about one circuit, in which one job's checks count against another's tests."""
    stored = [claim for job in jobs for claim in job.claims]
    rules = views().claim_rules()
    if any(changes_since_stored(job, rules) for job in jobs):
        return stored
    joint = find_claims([metric for job in jobs for metric in job.metrics], rules)
    # Only a job's own claim knows what may decide it.
    still_open = [claim for claim in stored if claim.outcome == "inconclusive"]
    return [next((own for own in still_open if (own.outcome, own.test) == (c.outcome, c.test)), c) for c in joint]


def _changes_along(axis: int, verdicts: Mapping[Setting, ProtocolVerdict]) -> bool:
    """Return whether the verdict differs between two jobs that differ in this axis alone."""
    lines = defaultdict(set)
    for setting, verdict in verdicts.items():
        lines[setting[:axis] + setting[axis + 1 :]].add(verdict)
    return any(len(along) > 1 for along in lines.values())


class Value(NamedTuple):
    """What a job was given for one key."""

    text: str
    hash: str = ""  # set where the same text stood for several things, as `inline` or a path may

    def __str__(self) -> str:
        return f"{self.text} #{self.hash}" if self.hash else self.text


def _given_values(results: Sequence[Result]) -> dict[str, list[Value]]:
    """Return each job's value, for each key in which the jobs differ."""
    given = [
        {key: Value(text) for key, text in result.setup.job.overrides.items() if key not in NOT_AXES}
        for result in results
    ]
    for key, (hash_name, groups) in HASHED.items():
        alike = defaultdict(list)
        for result, values in zip(results, given, strict=True):
            # With `none`, a circuit is what the job found, and not what it was given.
            if (contents := identity(result).get(hash_name)) and result.choices.get(key) != "none":
                related = frozenset(item for item in values.items() if item[0].partition(".")[0] in groups)
                alike[result.choices.get(key), related].append((str(contents), values))
        for (choice, _), jobs in alike.items():
            if len({contents for contents, _ in jobs}) > 1:
                for contents, values in jobs:
                    values[key] = Value(choice or str(values.get(key)), contents[:6])
    keys = dict.fromkeys(key for values in given for key in values)
    by_key = {key: [values.get(key, Value("default")) for values in given] for key in keys}
    return {key: values for key, values in by_key.items() if len(set(values)) > 1}


def _value_names(axis: str, values: Sequence[Value], results: Sequence[Result]) -> list[str]:
    """Name each job's value, with what `inline` or `file` stood for. A hash is added where two names are the same."""
    stood_for: dict[Value, dict[str, None]] = defaultdict(dict)
    for value, result in zip(values, results, strict=True):
        is_placeholder = axis in NAMES and value.text in naming.PLACEHOLDERS
        stood_for[value][(NAMES[axis](result) or "unnamed") if is_placeholder else str(value)] = None
    names = {value: " or ".join(each) for value, each in stood_for.items()}
    uses = Counter(names.values())
    for number, (value, name) in enumerate(names.items()):
        if uses[name] > 1 and name != str(value):
            names[value] = f"{name} #{value.hash or number}"
    return [names[value] for value in values]
