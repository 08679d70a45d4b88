"""Which pictures a run or a sweep has, and in which order."""

from collections.abc import Callable, Iterable
from functools import partial

import pandas as pd

from circuiteval.reporting.figures import (
    circuit,
    claims,
    curves,
    discovery,
    edit,
    features,
    follow_ups,
    gates,
    nodes,
    scan,
)
from circuiteval.reporting.figures.picture import Maker, Picture
from circuiteval.reporting.figures.survival import across_sweep
from circuiteval.reporting.prose import sweep_view
from circuiteval.results import Result
from circuiteval.results.sweep import Sweep

# By the table that it draws. Each is called with the shared style in force.
MAKERS: dict[str, Callable[[Result, pd.DataFrame], Iterable[Picture]]] = {
    "discover.curve": discovery.curve,
    "discover.circuit": discovery.stability,
    "patching.nodes": nodes.layer_by_head,
    "c20.nodes": nodes.restoration,
    "c20.edges": nodes.restoration,
    "curve.points": curves.faithfulness_curve,
    "d05.profile": curves.nll_profile,
    "d06.reliability": curves.reliability,
    "a5.levels": curves.epistemic_gradient,
    "ri3b.categories": curves.categories,
    "consistency.templates": scan.templates,
    "consistency.fame": partial(scan.fame, "consistency"),
    "suppression.topics": scan.topics,
    "boundary.domains": scan.domains,
    "boundary.fame": partial(scan.fame, "boundary"),
    "causal_trace.prompts": follow_ups.traces,
    "logit_lens.prompts": follow_ups.lenses,
    "censor_audit.replies": follow_ups.audits,
    "features.cases": features.features,
    "edit.prompts": edit.before_and_after,
}


def makers_for(result: Result) -> list[Maker]:
    """The first picture opens the page. Where the claims have one, the gates' plots add least, and so come last."""
    drawn = {name: partial(make, result, result.tables[name]) for name, make in MAKERS.items() if name in result.tables}
    first: list[Maker] = [partial(claims.of_run, result)]
    if "discover.curve" in drawn:
        first.append(drawn.pop("discover.curve"))
    others: list[Maker] = [partial(gates.custom, result), partial(circuit.diagram, result), *drawn.values()]
    if any(claim.figure for claim in result.claims):
        return [*first, *others, partial(gates.gates, result)]
    return [*first, partial(gates.gates, result), *others]


def makers_for_sweep(sweep: Sweep) -> list[Maker]:
    return [partial(claims.of_sweep, sweep), *(partial(across_sweep, sweep, row) for row in sweep_view.rows(sweep))]
