"""Which pictures a run or a sweep has, and in which order."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module

import pandas as pd

from circuiteval.protocols.framework.registry import protocols
from circuiteval.reporting.figures import circuit, layers, tracks
from circuiteval.reporting.figures.picture import Maker, Picture
from circuiteval.reporting.prose import sweep_view
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep


def makers_for(result: Result) -> list[Maker]:
    """Return a run's makers in the page's order. Where the claims have a picture, the gates' plots come last."""
    first: list[Maker] = [partial(tracks.claims, result), *_of_tables(result, "lead")]
    others: list[Maker] = [
        partial(draw, result) for draw in (tracks.custom, circuit.diagram, layers.neurons, layers.positions)
    ]
    others += _of_tables(result, "circuit", "faithfulness", "protocol")
    if any(claim.figure for claim in result.claims):
        return [*first, *others, partial(tracks.gates, result)]
    return [*first, partial(tracks.gates, result), *others]


def makers_for_sweep(sweep: Sweep) -> list[Maker]:
    of_metrics = [partial(tracks.metric_across_sweep, sweep, row) for row in sweep_view.rows(sweep)]
    return [partial(tracks.claim_across_sweep, sweep), *of_metrics]


def drawing_named(name: str) -> Callable[[Result, pd.DataFrame], Iterable[Picture]]:
    """Return the function that a protocol names as `module.function`. Only a spec gives this name, never a result."""
    module, _, function = name.rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), function)


def _of_tables(result: Result, *places: str) -> list[Maker]:
    """Return the makers of the figures that the protocols declare for these places on the page."""
    return [
        partial(drawing_named(figure.drawing), result, result.tables[table])
        for place in places
        for spec in protocols().values()
        for figure in spec.figures
        if figure.place == place and (table := f"{spec.id}.{figure.table}") in result.tables
    ]
