"""Every maker of a run's pictures, in the order of the page."""

from circuiteval.reporting.figures import curves, follow_ups, gates, nodes, scan
from circuiteval.reporting.figures.picture import Maker

MAKERS: list[Maker] = [
    gates.gates,
    nodes.layer_by_head,
    nodes.restoration,
    curves.faithfulness_curve,
    curves.nll_profile,
    curves.reliability,
    curves.epistemic_gradient,
    curves.categories,
    *(scan.templates, scan.topics, scan.domains, follow_ups.traces, follow_ups.lenses, follow_ups.audits),
]
