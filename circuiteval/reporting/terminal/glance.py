"""A result or a sweep at a glance: what goes on the one screen with which every view opens."""

from collections import Counter
from collections.abc import Sequence

from circuiteval.core import counted, listed
from circuiteval.reporting.console import WIDTH
from circuiteval.reporting.prose import formatting, summary, sweep_view
from circuiteval.reporting.terminal.screen import Screen, clipped
from circuiteval.results import Metric, Result, scope_of
from circuiteval.results.controls import speaking_for, verdict_alone
from circuiteval.results.sweep import Sweep

# With a line for each protocol, that leaves room within 30 and 45 for the lines of loading, W&B and the report.
FEWEST_LINES, MOST_LINES = 26, 42
MOST_SCORES = 8
MOST_SETTINGS = 5
MOST_SWEEP_ROWS = 16
LONGEST_SETTING = 12  # characters of a column's heading
MARKS = {
    "*": "A * marks a figure of which an interval includes the threshold.",
    "↳": "A ↳ marks a companion, which decides since its gate is uninformative.",
}


def run_glance(result: Result, rest: str | None = None) -> Screen:
    """`rest` says how to see more. By default that is what a reader in Python needs."""
    shown = leading_metrics(result)
    columns = {
        "metric": [figure_name(result, metric) for metric in shown],
        "verdict": [verdict_cell(result, metric) for metric in shown],
        "value [interval]": [value_cell(metric) for metric in shown],
        "passes at": [formatting.brief_threshold(metric) for metric in shown],
        "random circuits" if result.universe else "random": [random_cell(metric) for metric in shown],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    above = scope_of(result)[:1]
    if rest is None:
        above += [] if result.status == "ok" else [f"This run didn't finish. {formatting.why_unfinished(result)}"]
        flags = sum(len(info.flagged) for info in result.protocols.values())
        above += [f"The protocols raised {counted(flags, 'flag')}: see .protocols[NAME].flagged."] if flags else []
    return Screen(
        title=", ".join([formatting.subject(result), *formatting.facts(result)]),
        above=above,
        claims=summary.statements(result.claims),
        outdated=summary.outdated(result),
        claims_key=[summary.untested(result.claims), summary.key(result.claims)],
        headings=list(columns),
        rows=list(map(list, zip(*columns.values(), strict=True))),
        key=table_key(result, shown),
        notes=[*formatting.caveats(result), *summary.reasons(result, shown)],
        most_lines=min(FEWEST_LINES + len(shown) + len(result.verdicts) // 8, MOST_LINES),
        rest=_in_python(result) if rest is None else rest,
    )


def leading_metrics(result: Result) -> list[Metric]:
    """The figure behind each verdict, or all the gates of a lone protocol. Then a few of the protocols with none."""
    judged = {gate.protocol for gate in result.gates}
    deciding = [summary.deciding(result, name) for name in result.verdicts if name in judged]
    if len(judged) == 1:
        deciding = [speaking_for(gate, result.metrics) or gate for gate in result.gates]
    scores = formatting.scores(result)
    room = max(MOST_SCORES, len({each.protocol for each in scores}), min(sum(map(_leads, scores)), 2 * MOST_SCORES))
    return deciding + _most_telling(scores, room)


def line_verdict(result: Result, metric: Metric) -> str:
    """The protocol's verdict on the line of the figure behind it, and a gate's own on any other."""
    if metric.id == summary.deciding(result, metric.protocol).id:
        return result.verdicts[metric.protocol]
    return verdict_alone(metric)


def verdict_cell(result: Result, metric: Metric) -> str:
    return line_verdict(result, metric) + "*" * metric.borderline if metric.threshold else ""


def figure_name(result: Result, metric: Metric) -> str:
    """Its id, which names its protocol too. Where it doesn't, as in D01, a verdict's line does."""
    label = formatting.label(result, metric.protocol)
    is_named = not metric.threshold or metric.id.startswith(f"{label}.")
    return ("" if is_named else f"{label}: ") + metric.id + (" ↳" if metric.companion_of else "")


def value_cell(metric: Metric) -> str:
    if metric.verdict == "undefined":
        return "undefined"
    return f"{formatting.value_of(metric)} {formatting.interval_of(metric)}".strip()


def random_cell(metric: Metric) -> str:
    random = metric.hardest_baseline
    return formatting.brief_baseline(random) if random else ""


def table_key(result: Result, shown: Sequence[Metric]) -> str:
    sentences = []
    judged = [metric.protocol for metric in shown if metric.threshold]
    if len(judged) > len(set(judged)):
        sentences += [f"{formatting.label(result, judged[0])} as a whole: {result.verdicts[judged[0]]}."]
    elif len(judged) > 1:
        sentences += [f"{tally[0].upper()}{tally[1:]}."] if (tally := formatting.tally(result)) else []
        apart = [formatting.label(result, m.protocol) for m in shown if not result.protocols[m.protocol].strict]
        sentences += [f"{listed(apart)} only describe{'s' * (len(apart) == 1)} the circuit."] if apart else []
    sentences += [
        f"{formatting.label(result, name)} reads “{info.reading}”."
        for name, info in result.protocols.items()
        if info.reading
    ]
    sentences += ["Intervals are 95%."] if not summary.key(result.claims) and any(m.ci for m in shown) else []
    used = "".join("*" * metric.borderline + "↳" * bool(metric.companion_of) for metric in shown)
    return " ".join([*sentences, *(meaning for mark, meaning in MARKS.items() if mark in used)])


def sweep_scope(sweep: Sweep) -> list[str]:
    """The circuit's size and what was never ablated, unless the jobs have many."""
    sizes = sweep_view.remarks(sweep, lambda result: scope_of(result)[:1])
    return list(map(str, sizes)) if len(sizes) <= 2 else []


def sweep_glance(sweep: Sweep) -> Screen:
    every, settings = sweep_view.rows(sweep), sweep.settings[:MOST_SETTINGS]
    kept = _most_telling([row.metrics[0] for row in every], MOST_SWEEP_ROWS)
    shown = [row for row in every if row.metrics[0] in kept]
    key = [
        f"These are the first {len(settings)} of {len(sweep.settings)} settings." if settings != sweep.settings else "",
        f"{counted(len(every) - len(shown), 'more row')} didn't fit." if len(shown) < len(every) else "",
        formatting.legend([metric for row in shown for metric in row.metrics]),
    ]
    named = f" or sweep[{settings[0][0]!r}]" if len(sweep.axes) == 1 and len(sweep) == len(sweep.settings) else ""
    return Screen(
        title=f"{sweep_view.title(sweep)} ({counted(len(sweep), 'job')})",
        above=[*sweep_scope(sweep), " ".join(sweep_view.unfinished(sweep))],
        claims=sweep_view.claims(sweep),
        outdated=sweep_view.outdated(sweep),
        claims_key=[sweep_view.claims_key(sweep)],
        headings=["metric", *(sweep_view.tail(", ".join(each), LONGEST_SETTING) or "all jobs" for each in settings)],
        rows=[[row.name, *map(_cell, row.cells[:MOST_SETTINGS])] for row in shown],
        key=" ".join(filter(None, key)),
        notes=list(map(str, sweep_view.remarks(sweep, formatting.caveats))),
        most_lines=MOST_LINES,
        rest=f".to_frame() has every metric with its intervals and random sets. A job's result is sweep[0]{named}.",
    )


def run_line(result: Result) -> str:
    counts = Counter(result.verdicts.values())
    outcome = ", ".join(f"{n} {verdict}" for verdict, n in counts.items() if verdict != "info")
    outcome = (outcome or counted(len(result.metrics), "metric")) if result.status == "ok" else result.status
    return _line("Result", formatting.subject(result), outcome)


def sweep_line(sweep: Sweep) -> str:
    return _line("Sweep", sweep_view.title(sweep), counted(len(sweep), "job"))


def _line(kind: str, title: str, outcome: str) -> str:
    return f"<{kind}: {clipped(title, WIDTH - len(kind) - len(outcome) - 6)}; {outcome}>"


def _in_python(result: Result) -> str:
    if not result.metrics:
        return ""
    rest = [f".to_frame() has all {counted(len(result.metrics), 'metric')}"]
    rest += [f".caveats has {counted(len(result.caveats), 'caveat')}"] if result.caveats else []
    return f"{listed([*rest, '.plot() draws the figures'])}."


def _cell(metrics: Sequence[Metric]) -> str:
    if len(metrics) != 1:
        return "jobs differ" if metrics else "-"
    (metric,) = metrics
    if metric.verdict == "undefined":
        return "undefined"
    return f"{formatting.value_of(metric)} {formatting.verdict_of(metric) if metric.threshold else ''}".strip()


def _leads(metric: Metric) -> bool:
    return metric.is_gate or (formatting.is_custom(metric) and metric.id.endswith(".normalized"))


def _most_telling(metrics: Sequence[Metric], room: int) -> list[Metric]:
    """The gates and the user's normalized metrics, and then each protocol's other metrics in turn."""
    taken: Counter[str] = Counter()
    ranks = []
    for metric in metrics:
        first = _leads(metric)
        taken[metric.protocol] += not first
        ranks.append(0 if first else taken[metric.protocol])
    return [metrics[i] for i in sorted(sorted(range(len(metrics)), key=ranks.__getitem__)[:room])]
