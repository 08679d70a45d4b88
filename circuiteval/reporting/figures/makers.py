"""Every maker of a run's pictures, in the order of the page."""

from circuiteval.reporting.figures import curves, gates, nodes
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
]
