"""A run's closing table."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table

from circuiteval.reporting import formatting, summary
from circuiteval.reporting.console import console, paragraph, plain, say
from circuiteval.reporting.terminal_flags import print_flags, print_next
from circuiteval.results import Baseline, Metric, Result, scope_of

STYLES = {"pass": "green", "fail": "red", "undefined": "yellow", "info": "dim"}
SUPPORT = {"supported": "green", "not_supported": "red", "not_tested": "yellow"}
GATES_ONLY_ABOVE = 45  # metrics; with more, the table would scroll its verdicts away


def print_result(result: Result) -> None:
    engine = [f"{result.provenance['engine']} engine"] if result.provenance.get("engine") else []
    edit = [f"edit {result.provenance['edit']}"] if result.provenance.get("edit") else []
    say(", ".join([formatting.subject(result), *formatting.facts(result), *edit, *engine]), "bold")
    for sentence in scope_of(result):
        paragraph(sentence)
    _print_summary(result)
    brief = len(result.metrics) > GATES_ONLY_ABOVE and result.gates
    shown = formatting.with_companions(result.gates if brief else result.metrics, result)
    console().print(_table(shown))
    legend = ["Intervals are 95%.", formatting.legend(shown)]
    if any(metric.ci_templates for metric in shown):
        legend[0] = "Intervals are 95%: over these templates' prompts, and below that across templates like them."
    if any(metric.baseline and metric.baseline.prompts not in (None, metric.n) for metric in shown):
        legend.append("Random sets that cost a forward pass, and their p, are on a subset of the prompts.")
    if brief:
        legend.append(f"result.json has all {len(result.metrics)} metrics.")
    paragraph(" ".join(filter(None, legend)), "dim")

    notes = defaultdict(list)
    for metric in shown:
        if metric.note:
            notes[metric.note].append(metric.id)
    print_list("Notes", [f"{', '.join(ids)}: {note}" for note, ids in notes.items()])
    verdicts = [
        f"{formatting.label(result, name)} {v}{formatting.protocol_mark(result, name)}"
        for name, v in result.verdicts.items()
        if v != "info"
    ]
    print_list(f"Verdicts ({formatting.tally(result) or 'none counted'})", [", ".join(verdicts)] if verdicts else [])
    for heading, lines in formatting.conclusions(result):
        print_list(heading, lines)
    if any(pattern.outcome != "unknown" for pattern in result.patterns):
        lines = [f"{p.name} (if {p.rule}): {p.outcome.replace('_', ' ')}" for p in result.patterns]
        print_list("Patterns", lines)
    print_flags(result)
    print_list("Caveats", formatting.caveats(result))
    print_next(formatting.next_steps(result))
    say("")


def print_job_line(result: Result) -> None:
    """What a sweep prints as each job ends."""
    job = " ".join(f"{key}={value}" for key, value in result.provenance["overrides"].items())
    outcome = result.error or formatting.tally(result) or "finished"
    say(f"Job {result.folder.name if result.folder else ''} ({job}): {outcome}", "red" if result.error else "")


def print_list(heading: str, lines: Iterable[str], style: str = "bold") -> None:
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row(" -", plain(line))
    if grid.row_count:
        say(f"\n{heading}", style)
        console().print(grid)


def new_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        table.add_column(plain(heading), overflow="fold", justify="right" if heading == "value" else "left")
    return table


def _print_summary(result: Result) -> None:
    responses = summary.responses(result)
    for claim in result.claims:
        heading = f"{claim.name.capitalize()}: {claim.verdict}. The claim: {claim.statement}"
        print_list(heading, summary.evidence(result, claim), f"bold {SUPPORT[claim.outcome]}")
    print_list("What the circuit responds to. No claim rests on these.", responses)
    if why := summary.why_none(result):
        paragraph(why, "yellow")
    if result.claims:
        paragraph(summary.KEY, "dim")
    if result.claims or responses:
        say("")


def _table(metrics: Sequence[Metric]) -> Table:
    heading = "over prompts\nacross templates" if any(metric.ci_templates for metric in metrics) else "interval"
    table = new_table("metric", "value", heading, "threshold", "random sets", "verdict")
    for metric in metrics:
        bounds = metric.passes_at.bounds if metric.passes_at else []
        threshold = "-".join(f"{bound:.12g}" for bound in bounds) if len(bounds) == 2 else metric.threshold or ""
        ends = "\n".join(formatting.intervals_of(metric)).rstrip()
        random = "\n".join(map(_random, metric.baselines))
        cells = (formatting.name_of(metric), formatting.value_of(metric), ends, threshold, random)
        verdict = plain(formatting.verdict_of(metric), STYLES[metric.verdict])
        table.add_row(*map(plain, cells), verdict, style="bold" if metric.is_gate else "")
    return table


def _random(random: Baseline) -> str:
    return " ".join(filter(None, [formatting.brief_baseline(random), random.match]))
