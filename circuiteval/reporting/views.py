"""What `.plot()`, `.to_latex()` and printing return. `results.views` imports this on first use."""

from collections import Counter
from collections.abc import Sequence

from circuiteval.circuits import circuit_from_data
from circuiteval.circuits.listed import ListedCircuit
from circuiteval.core import InputError, counted
from circuiteval.files.yaml_text import parse_yaml
from circuiteval.protocols.framework.registry import claim_rules, metric_ranges, protocols  # noqa: F401 (for a sweep)
from circuiteval.reporting.console import WIDTH
from circuiteval.reporting.latex.tables import run_tables, sweep_tables
from circuiteval.reporting.prose import run_view, sweep_view
from circuiteval.reporting.terminal.run import run_screen
from circuiteval.reporting.terminal.screen import Screen, clipped
from circuiteval.reporting.terminal.sweep import sweep_screen
from circuiteval.results import Result
from circuiteval.results.circuit import LoadedCircuit
from circuiteval.results.setup import present
from circuiteval.results.sweep import Sweep
from circuiteval.results.views import Figures


def figures(source: Result | Sweep) -> Figures:
    # Importing matplotlib is slow, and printing doesn't need it.
    from circuiteval.reporting.figures.makers import makers_for, makers_for_sweep
    from circuiteval.reporting.figures.picture import NotebookFigures

    return NotebookFigures(makers_for_sweep(source) if isinstance(source, Sweep) else makers_for(source))


def circuit_figures(circuit: ListedCircuit) -> Figures:
    from circuiteval.reporting.figures.diagram.of_listing import diagram
    from circuiteval.reporting.figures.picture import NotebookFigures

    return NotebookFigures([lambda: diagram(circuit)])


def circuit_of(result: Result) -> LoadedCircuit | None:
    """Return the circuit of the file that one of the result's protocols writes, if one does."""
    for name in run_view.finished_protocols(result):
        if name in protocols() and (file := protocols()[name].circuit_file) and result.verdicts[name] != "undefined":
            if not result.tables:
                raise InputError("The circuit is made from the result's tables. Open it without tables=False.")
            if isinstance(text := file.content(result), str):
                return LoadedCircuit(circuit_from_data(parse_yaml(text), present(result.setup.circuit).name))
    return None


def latex(source: Result | Sweep, metrics: Sequence[str] | None) -> str:
    return sweep_tables(source, metrics) if isinstance(source, Sweep) else run_tables(source, metrics)


def screen(source: Result | Sweep) -> Screen:
    return sweep_screen(source) if isinstance(source, Sweep) else run_screen(source)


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
