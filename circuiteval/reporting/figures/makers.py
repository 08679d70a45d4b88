"""Every maker of a run's pictures, in the order of the page."""

from circuiteval.reporting.figures.picture import Maker

MAKERS: list[Maker] = []
