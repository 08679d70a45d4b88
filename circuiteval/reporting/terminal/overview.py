"""A result or a sweep on one screen, and on one line."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from circuiteval.core import counted, listed
from circuiteval.reporting.console import STYLES, WIDTH, plain
from circuiteval.reporting.prose import claims, formatting, run_view, sweep_view, verdict_table
from circuiteval.reporting.terminal.screen import Screen, clipped
from circuiteval.results import Metric, Result
from circuiteval.results.sweep import Sweep

# A screen has BASE_LINES and one more for each row. With the lines about loading, W&B and the report, that makes
# 30 lines for one protocol and at most 45.
BASE_LINES = 26
MOST_LINES = 42
MOST_SETTINGS = 5
MOST_SWEEP_ROWS = 16
LONGEST_SETTING = 12  # characters of a column's heading


def run_screen(result: Result, footer: str | None = None) -> Screen:
    """Return a run's screen. `footer` says how to see more; without one, the screen is for a reader in Python."""
    shown = verdict_table.leading(result)
    random_heading = "random circuits" if result.universe else "random"
    columns = {
        "metric": [plain(_row_name(result, metric)) for metric in shown],
        "verdict": [
            plain(verdict_table.verdict_cell(result, m), STYLES[verdict_table.row_verdict(result, m)]) for m in shown
        ],
        "value [interval]": [_value_cell(metric, formatting.value_with_interval(metric)) for metric in shown],
        "passes at": [plain(formatting.threshold_of(metric, brief=True)) for metric in shown],
        random_heading: [plain(formatting.brief_baseline(metric.hardest_baseline)) for metric in shown],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    introduction = run_view.scope_of(result)[:1]
    if footer is None:
        footer = _python_footer(result)
        if result.status != "ok":
            introduction.append(f"This run didn't finish. {run_view.why_unfinished(result)}")
        if flags := sum(len(info.flagged) for info in result.protocols.values()):
            introduction.append(f"The protocols raised {counted(flags, 'flag')}: see .protocols[NAME].flagged.")
    return Screen(
        title=run_view.title(result),
        introduction=introduction,
        claims=claims.statements(result.claims),
        outdated=claims.outdated(result),
        claims_legend=[claims.untested(result.claims), claims.legend(result.claims)],
        headings=list(columns),
        rows=list(map(list, zip(*columns.values(), strict=True))),
        legend=verdict_table.legend(result, shown),
        notes=[*run_view.caveats(result), *verdict_table.reasons(result, shown)],
        most_lines=min(BASE_LINES + len(shown) + len(result.verdicts) // 8, MOST_LINES),
        footer=footer,
    )


def sweep_screen(sweep: Sweep) -> Screen:
    every = sweep_view.rows(sweep)
    settings = sweep.settings[:MOST_SETTINGS]
    kept = verdict_table.most_important([row.metrics[0] for row in every], MOST_SWEEP_ROWS)
    shown = [row for row in every if row.metrics[0] in kept]
    legend = [
        f"These are the first {len(settings)} of {len(sweep.settings)} settings." if settings != sweep.settings else "",
        f"{counted(len(every) - len(shown), 'more row')} didn't fit." if len(shown) < len(every) else "",
        formatting.legend([metric for row in shown for metric in row.metrics]),
    ]
    named = f" or sweep[{settings[0][0]!r}]" if len(sweep.axes) == 1 and len(sweep) == len(sweep.settings) else ""
    return Screen(
        title=f"{sweep_view.title(sweep)} ({counted(len(sweep), 'job')})",
        introduction=[*sweep_scope(sweep), " ".join(sweep_view.unfinished(sweep))],
        claims=sweep_view.claims(sweep),
        outdated=sweep_view.outdated(sweep),
        claims_legend=[sweep_view.claims_key(sweep)],
        headings=["metric", *(sweep_view.tail(", ".join(each), LONGEST_SETTING) or "all jobs" for each in settings)],
        rows=[[plain(row.name), *map(_sweep_cell, row.cells[:MOST_SETTINGS])] for row in shown],
        legend=" ".join(filter(None, legend)),
        notes=list(map(str, sweep_view.remarks(sweep, run_view.caveats))),
        most_lines=MOST_LINES,
        footer=f".to_frame() has every metric with its intervals and random sets. A job's result is sweep[0]{named}.",
    )


def sweep_scope(sweep: Sweep) -> list[str]:
    """Say how large the circuit is and what was never ablated, unless the jobs have more than two circuits."""
    sizes = sweep_view.remarks(sweep, lambda result: run_view.scope_of(result)[:1])
    return list(map(str, sizes)) if len(sizes) <= 2 else []


def one_line(source: Result | Sweep) -> str:
    if isinstance(source, Sweep):
        title = sweep_view.title(source)
        outcome = counted(len(source), "job")
    else:
        title = run_view.subject(source)
        counts = Counter(source.verdicts.values())
        outcome = ", ".join(f"{n} {verdict}" for verdict, n in counts.items() if verdict != "info")
        outcome = (outcome or counted(len(source.metrics), "metric")) if source.status == "ok" else source.status
    kind = type(source).__name__
    return f"<{kind}: {clipped(title, WIDTH - len(kind) - len(outcome) - 6)}; {outcome}>"


def _row_name(result: Result, metric: Metric) -> str:
    """Return a metric's id. A gate whose id doesn't name its protocol, as in D01, gets the protocol's label too."""
    label = result.protocols[metric.protocol].label
    needs_label = metric.passes_at and not metric.id.startswith(f"{label}.")
    return (f"{label}: " if needs_label else "") + metric.id + (" ↳" if metric.companion_of else "")


def _python_footer(result: Result) -> str:
    if not result.metrics:
        return ""
    parts = [f".to_frame() has all {counted(len(result.metrics), 'metric')}"]
    parts += [f".caveats has {counted(len(result.caveats), 'caveat')}"] if result.caveats else []
    return f"{listed([*parts, '.plot() draws the figures'])}."


def _value_cell(metric: Metric, text: str) -> Text:
    return plain("undefined", STYLES["undefined"]) if metric.verdict == "undefined" else plain(text)


def _sweep_cell(metrics: Sequence[Metric]) -> Text:
    if len(metrics) != 1:
        return plain("jobs differ" if metrics else "-")
    (metric,) = metrics
    verdict = f" {formatting.verdict_of(metric)}" if metric.passes_at else ""
    return _value_cell(metric, formatting.value_of(metric) + verdict)
