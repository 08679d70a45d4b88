"""A sweep in words and rows, the same at the terminal, on the page, in its plots and in the W&B Report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from circuiteval.core import listed, printable
from circuiteval.reporting.prose import claims as claim_prose
from circuiteval.reporting.prose import formatting, run_view, verdict_table
from circuiteval.results import Claim, Metric, Result
from circuiteval.results.claims import CLAIMS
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


def title(sweep: Sweep) -> str:
    """Name what the jobs have in common, and what was varied."""
    ran = [result for result in sweep.results if result.protocols] or sweep.results
    about = run_view.subject(*ran) if ran else "An empty sweep"
    return f"{about}, by {listed(sweep.axes)}" if sweep.axes else about


def tail(value: str, most: int) -> str:
    """Return at most the last `most` characters, on one line. The end of a path says more than its start."""
    line = printable(value).replace("\n", " ")
    return line if len(line) <= most else f"…{line[1 - most :]}"


def job_name(sweep: Sweep, result: Result) -> str:
    setting = [sweep.label(sweep.setting(result))] if sweep.axes else []
    about = " ".join(filter(None, [result.choices.get("protocol"), *setting]))
    return f"Job {result.folder.name if result.folder else ''} ({about})"


def job_outcome(result: Result) -> str:
    return (run_view.tally(result) or "finished") if result.status == "ok" else "didn't finish"


def unfinished(sweep: Sweep) -> list[str]:
    """Return a line for each cause of failure, with the jobs that it stopped."""
    jobs = defaultdict(list)
    for result in sweep.failed:
        jobs[run_view.why_unfinished(result)].append(job_name(sweep, result))
    return [f"{listed(names)}: {cause}" for cause, names in jobs.items()]


def rows(sweep: Sweep, ids: Sequence[str] | None = None) -> list[Row]:
    """Return the rows of these metrics. By default they are the gates, their companions and the headline scores."""
    outcomes = {gate.name: gate.outcome for gate in sweep.gates}
    judged = []
    scored = []
    cells: dict[tuple[str, Setting], list[Metric]] = defaultdict(list)
    for result in sweep.results:
        setting = sweep.setting(result)
        gates = [gate for gate in result.gates if gate.id in outcomes]
        scores = verdict_table.scores(result)
        for name in run_view.finished_protocols(result):
            judged += [metric.id for metric in verdict_table.with_companions(gates, result)]
            scored += [metric.id for metric in verdict_table.headlines(result, name) if metric in scores]
            for metric in result.metrics:
                if metric.protocol == name and metric not in cells[metric.id, setting]:
                    cells[metric.id, setting].append(metric)
    return [
        Row(metric_id, [cells[metric_id, setting] for setting in sweep.settings], outcomes.get(metric_id, ""))
        for metric_id in dict.fromkeys(ids or [*judged, *scored])
    ]


def legend(rows: Sequence[Row]) -> str:
    metrics = [metric for row in rows for metric in row.metrics]
    both = any(metric.ci_templates for metric in metrics)
    intervals = "Intervals are 95%: over prompts, and then across templates." if both else "Intervals are 95%."
    return f"{intervals} {formatting.legend(metrics)}".strip()


def differences(sweep: Sweep, rows: Sequence[Row]) -> Iterator[tuple[str, list[Difference]]]:
    """Yield a heading for each pair of settings, with its differences in the metrics of these rows."""
    for (base, setting), every in sweep.differences.items():
        by_id = {each.id: each for each in every}
        if shown := [by_id[row.id] for row in rows if row.id in by_id]:
            yield f"{sweep.label(setting)}, minus {sweep.label(base)}", shown


def notes_on_differences(sweep: Sweep) -> list[str]:
    return notes_on(each for every in sweep.differences.values() for each in every)


def claims(sweep: Sweep, every: bool = False, advice: bool = True) -> list[claim_prose.Statement]:
    """State each claim under each setting.

    If that makes too many statements and `every` is false, settings with the same outcome share one, whose reasons
    are the first setting's. `advice` adds the runs that may decide a claim.
    """
    tested = [(setting, claim) for setting, found in sweep.claims for claim in found if claim.outcome != "not_tested"]
    tested = [(setting, claim if advice else replace(claim, next_step=None)) for setting, claim in tested]
    if not sweep.axes:
        return claim_prose.statements([claim for _, claim in tested])
    by_reason = every or len(tested) <= MOST_STATEMENTS
    alike: dict[object, list[tuple[Setting, Claim]]] = defaultdict(list)
    for setting, claim in sorted(tested, key=lambda each: list(CLAIMS).index(each[1].name)):
        alike[claim.name, claim.verdict, tuple(claim.remarks) if by_reason else ()].append((setting, claim))
    shown = []
    for group in alike.values():
        setting, claim = group[0]
        if any(other.remarks != claim.remarks for _, other in group):
            claim = replace(claim, remarks=[f"For example, with {sweep.label(setting)}:", *claim.remarks])
        shown.append((claim, _where(sweep, [each for each, _ in group]) or "everywhere"))
    return claim_prose.statements_under(shown)


def claims_key(sweep: Sweep) -> str:
    return claim_prose.legend([claim for _, found in sweep.claims for claim in found])


def outdated(sweep: Sweep) -> list[str]:
    """Say what today's rules conclude of the jobs that were stored under other rules."""
    return remarks(sweep, claim_prose.outdated)


def survivals(sweep: Sweep) -> list[str]:
    """Return a line on each protocol's verdict across the sweep. If that varies, it says where the protocol passes."""
    lines = []
    for each in sweep.protocols:
        passing = [setting for setting, verdict in each.verdicts.items() if verdict == "pass"]
        passes_with = "" if each.everywhere or not passing else _where(sweep, passing)
        label = next(result.protocols[each.name].label for result in sweep if each.name in result.protocols)
        lines.append(f"{label} {each.outcome}" + (f", and passes with {passes_with}" if passes_with else ""))
    return lines


def remarks(sweep: Sweep, lines_of: Callable[[Result], Iterable[str]]) -> list[str]:
    """Return each distinct line that `lines_of` gives for a job, with the settings that gave it unless all did."""
    found = defaultdict(list)
    for result in sweep.results:
        for line in lines_of(result):
            found[line].append(sweep.setting(result))
    return [f"{line} ({where})" if (where := _where(sweep, at)) else line for line, at in found.items()]


def patterns(sweep: Sweep) -> list[str]:
    """Return each pattern's outcomes, with their settings. A pattern that is unknown throughout is left out."""
    found: dict[str, dict[str, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    for setting, of_setting in sweep.patterns:
        for pattern in of_setting:
            found[f"{pattern.name} (if {pattern.rule})"][pattern.outcome].append(setting)
    return [
        f"{name}: {outcome.replace('_', ' ')} ({_where(sweep, settings) or 'everywhere'})"
        for name, outcomes in found.items()
        if set(outcomes) != {"unknown"}
        for outcome, settings in outcomes.items()
    ]


def conditions(sweep: Sweep, some: Sequence[Setting], among: Sequence[Setting]) -> list[dict[str, list[str]]]:
    """Return values by axis that select `some` of the settings: on one axis if that is enough, and none for all."""
    if set(some) == set(among):
        return []
    for i, axis in enumerate(sweep.axes):
        values = list(dict.fromkeys(setting[i] for setting in some))
        if {setting for setting in among if setting[i] in values} == set(some):
            return [{axis: values}]
    return [{axis: [value] for axis, value in zip(sweep.axes, each, strict=True)} for each in dict.fromkeys(some)]


def _where(sweep: Sweep, some: Sequence[Setting]) -> str:
    """Name some of the settings, as in `ablation=mean, zero`. All of them need no name."""
    cases = conditions(sweep, some, sweep.settings)
    return "; ".join(" ".join(f"{axis}={', '.join(values)}" for axis, values in case.items()) for case in cases)
