"""A sweep arranged for reading: the same in the HTML page, its plots and the W&B Report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from circuiteval.core import listed, printable
from circuiteval.reporting.prose import formatting, summary
from circuiteval.results import Claim, Metric, Result
from circuiteval.results.claims import RULES
from circuiteval.results.differences import Difference, notes_on
from circuiteval.results.sweep import Setting, Sweep

MOST_STATEMENTS = 8


@dataclass(frozen=True)
class Row:
    """One metric across the sweep."""

    id: str
    cells: list[list[Metric]]  # for each setting; empty where no job gave it, and longer where several disagree
    outcome: str

    @property
    def metrics(self) -> list[Metric]:
        return [metric for cell in self.cells for metric in cell]

    @property
    def name(self) -> str:
        return formatting.name_of(self.metrics[0])

    @property
    def threshold(self) -> str:
        thresholds = {formatting.threshold_of(metric) for metric in self.metrics}
        return thresholds.pop() if len(thresholds) == 1 else "varies"


@dataclass(frozen=True)
class Remark:
    text: str
    where: str  # empty where it is true of every setting

    def __str__(self) -> str:
        return f"{self.text} ({self.where})" if self.where else self.text


def title(sweep: Sweep) -> str:
    """What the jobs have in common, and what was varied."""
    ran = [result for result in sweep.results if result.protocols] or sweep.results
    about = formatting.subject(*ran) if ran else "An empty sweep"
    return f"{about}, by {listed(sweep.axes)}" if sweep.axes else about


def tail(value: str, most: int) -> str:
    """A setting as a label. The end of a path says more than its start."""
    line = printable(value).replace("\n", " ")
    return line if len(line) <= most else f"…{line[1 - most :]}"


def job_name(sweep: Sweep, result: Result) -> str:
    setting = [sweep.label(sweep.setting(result))] if sweep.axes else []
    about = " ".join(filter(None, [result.choices.get("protocol"), *setting]))
    return f"Job {result.folder.name if result.folder else ''} ({about})"


def job_outcome(result: Result) -> str:
    return (formatting.tally(result) or "finished") if result.status == "ok" else "didn't finish"


def unfinished(sweep: Sweep) -> list[str]:
    """Each cause once, with the jobs that it stopped."""
    jobs = defaultdict(list)
    for result in sweep.failed:
        jobs[formatting.why_unfinished(result)].append(job_name(sweep, result))
    return [f"{listed(names)}: {cause}" for cause, names in jobs.items()]


def rows(sweep: Sweep, ids: Sequence[str] | None = None) -> list[Row]:
    """Unless `ids` names others: the gates, their companions, and what stands for each protocol that has none."""
    outcomes = {gate.name: gate.outcome for gate in sweep.gates}
    finished = [(r, name) for r in sweep.results for name in r.verdicts if not r.protocols[name].error]
    judged = [
        m.id for r, _ in finished for m in formatting.with_companions([g for g in r.gates if g.id in outcomes], r)
    ]
    scored = [m.id for r, name in finished for m in formatting.headlines(r, name) if m in formatting.scores(r)]
    ids = list(dict.fromkeys(ids or [*judged, *scored]))
    cells: dict[tuple[str, Setting], list[Metric]] = defaultdict(list)
    for result, name in finished:
        setting = sweep.setting(result)
        for metric in result.metrics:
            if metric.protocol == name and metric not in cells[metric.id, setting]:
                cells[metric.id, setting].append(metric)
    return [Row(name, [cells[name, setting] for setting in sweep.settings], outcomes.get(name, "")) for name in ids]


def legend(rows: Sequence[Row]) -> str:
    metrics = [metric for row in rows for metric in row.metrics]
    both = any(metric.ci_templates for metric in metrics)
    intervals = "Intervals are 95%: over prompts, and then across templates." if both else "Intervals are 95%."
    return f"{intervals} {formatting.legend(metrics)}".strip()


def differences(sweep: Sweep, rows: Sequence[Row]) -> list[tuple[str, list[Difference]]]:
    """A heading for each pair of settings, and its differences in the metrics of these rows."""
    found = []
    for (base, setting), every in sweep.differences.items():
        by_id = {each.id: each for each in every}
        if shown := [by_id[row.id] for row in rows if row.id in by_id]:
            found.append((f"{sweep.label(setting)}, minus {sweep.label(base)}", shown))
    return found


def notes_on_differences(sweep: Sweep) -> list[str]:
    return notes_on(each for every in sweep.differences.values() for each in every)


def claims(sweep: Sweep, every: bool = False, advice: bool = True) -> list[summary.Statement]:
    """Each claim under each setting. Where those are many, the first of the settings that agree stands for them."""
    tested = [(setting, claim) for setting, found in sweep.claims for claim in found if claim.outcome != "not_tested"]
    tested = [(setting, claim if advice else replace(claim, next_step=None)) for setting, claim in tested]
    if not sweep.axes:
        return summary.statements([claim for _, claim in tested])
    alike: dict[object, list[tuple[Setting, Claim]]] = defaultdict(list)
    for setting, claim in sorted(tested, key=lambda each: list(RULES).index(each[1].name)):
        apart = every or len(tested) <= MOST_STATEMENTS
        alike[claim.name, claim.verdict, tuple(claim.remarks) if apart else ()].append((setting, claim))
    shown, places = [], []
    for group in alike.values():
        setting, claim = group[0]
        if any(other.remarks != claim.remarks for _, other in group):
            claim = replace(claim, remarks=[f"For example, with {sweep.label(setting)}:", *claim.remarks])
        shown.append(claim)
        places.append(where(sweep, [each for each, _ in group], sweep.settings) or "everywhere")
    return summary.placed_statements(shown, places)


def claims_key(sweep: Sweep) -> str:
    return summary.key([claim for _, found in sweep.claims for claim in found])


def outdated(sweep: Sweep) -> list[str]:
    """What today's rules would make of the jobs that were stored under others."""
    return list(map(str, remarks(sweep, summary.outdated)))


def survivals(sweep: Sweep) -> list[str]:
    """A line for each protocol. Where its verdict varies, it says where it passes."""
    lines = []
    for each in sweep.protocols:
        passing = [setting for setting, verdict in each.verdicts.items() if verdict == "pass"]
        passes_with = "" if each.everywhere or not passing else where(sweep, passing, sweep.settings)
        label = next(formatting.label(result, each.name) for result in sweep if each.name in result.protocols)
        lines.append(f"{label} {each.outcome}" + (f", and passes with {passes_with}" if passes_with else ""))
    return lines


def remarks(sweep: Sweep, lines_of: Callable[[Result], Iterable[str]]) -> list[Remark]:
    """Each line once, with the settings that gave it."""
    found = defaultdict(list)
    for result in sweep.results:
        for line in lines_of(result):
            found[line].append(sweep.setting(result))
    return [Remark(line, where(sweep, settings, sweep.settings)) for line, settings in found.items()]


def where(sweep: Sweep, some: Sequence[Setting], among: Sequence[Setting]) -> str:
    """Such as `ablation=mean, zero`."""
    cases = picked_out(sweep, some, among)
    return "; ".join(" ".join(f"{axis}={', '.join(values)}" for axis, values in case.items()) for case in cases)


def picked_out(sweep: Sweep, some: Sequence[Setting], among: Sequence[Setting]) -> list[dict[str, list[str]]]:
    """These settings as values by axis: by one axis where that picks out exactly them, and by none if they are all."""
    if set(some) == set(among):
        return []
    for i, axis in enumerate(sweep.axes):
        values = list(dict.fromkeys(setting[i] for setting in some))
        if {setting for setting in among if setting[i] in values} == set(some):
            return [{axis: values}]
    return [{axis: [value] for axis, value in zip(sweep.axes, each, strict=True)} for each in dict.fromkeys(some)]


def patterns(sweep: Sweep) -> list[Remark]:
    """Each pattern's outcomes, and where. One that is unknown throughout is left out."""
    found: dict[str, dict[str, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    for setting, worked_out in sweep.patterns:
        for pattern in worked_out:
            found[f"{pattern.name} (if {pattern.rule})"][pattern.outcome.replace("_", " ")].append(setting)
    return [
        Remark(f"{name}: {outcome}", where(sweep, settings, sweep.settings) or "everywhere")
        for name, outcomes in found.items()
        if set(outcomes) != {"unknown"}
        for outcome, settings in outcomes.items()
    ]
