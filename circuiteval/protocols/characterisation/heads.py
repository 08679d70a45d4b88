"""What CM1, A5 and RI3b share: reading the circuit's heads on texts, in the untouched model."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from circuiteval.circuits import Selection
from circuiteval.engine import analyses
from circuiteval.protocols import Comparison, Needs, ProtocolSpec, RunContext, Sample, Undefined
from circuiteval.protocols.framework.corpora import encode_texts

# These describe the circuit's heads, so a fail is no defect and they stay out of the counts of passes.
_descriptive_spec = partial(ProtocolSpec, evidence="association", counted=False, strict=False)
protocol_spec = partial(_descriptive_spec, needs=Needs.CIRCUIT, reads_heads=True, bundles=("all",))


def read_texts(context: RunContext, texts: Sequence[str]) -> "analyses.heads.HeadReadings":
    if not context.graph.heads_in(context.selection).any():
        raise Undefined("It reads attention heads, and the circuit has none.")
    return analyses.heads.read_heads(context.engine, encode_texts(texts, context.tokenizer))


def require_all(readings: np.ndarray, why_not: str) -> np.ndarray:
    """Return the readings if every head has them, which the random sets need, and otherwise give up with `why_not`."""
    if np.isnan(readings).any():
        raise Undefined(why_not)
    return readings


def in_set(readings: np.ndarray, selection: Selection) -> np.ndarray:
    """Take a selection's heads from [text, layer, head]. Named positions and MLPs play no part."""
    return readings[:, selection.graph.heads_in(selection)]


def for_each_set(
    context: RunContext, value: Callable[[Selection], np.ndarray], sample: Sample
) -> Comparison[np.ndarray]:
    """Compute `value` for the circuit and for each of its random sets."""
    return Comparison(value(context.selection), sample, [value(each) for each in context.random_sets(cheap=True)])
