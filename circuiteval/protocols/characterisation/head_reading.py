"""What CM1, A5 and RI3b share: reading the circuit's heads on texts, in the untouched model."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from circuiteval.circuits.graph import Selection
from circuiteval.core.seeds import Stream, generator
from circuiteval.protocols.characterisation.corpora import encode_texts
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Comparison
from circuiteval.protocols.framework.spec import Undefined

if TYPE_CHECKING:
    from circuiteval.engine.analyses.heads import HeadReadings

PERMUTATIONS = 1999


def read_texts(context: RunContext, texts: Sequence[str]) -> "HeadReadings":
    from circuiteval.engine.analyses.heads import read_heads

    if not context.graph.heads_in(context.selection).any():
        raise Undefined("It reads attention heads, and the circuit has none.")
    return read_heads(context.engine, encode_texts(texts, context.tokenizer))


def of_heads(readings: np.ndarray, selection: Selection) -> np.ndarray:
    """[text, layer, head] to [text, a selection's heads]. Named positions and MLPs play no part."""
    return readings[:, selection.graph.heads_in(selection)]


def for_each_set(context: RunContext, value: Callable[[Selection], np.ndarray], n: int) -> Comparison[np.ndarray]:
    return Comparison(value(context.selection), n, [value(each) for each in context.random_sets(cheap=True)])


def permutation_p(statistic: Callable[[np.ndarray], float], values: np.ndarray, seed: int) -> float:
    """How often the statistic is at least as large when the values are dealt to the texts at random."""
    from scipy.stats import permutation_test

    test = permutation_test(
        (values,),
        statistic,
        permutation_type="pairings",
        vectorized=False,
        n_resamples=PERMUTATIONS,
        alternative="greater",
        rng=generator(seed, Stream.PERMUTATIONS),
    )
    return float(test.pvalue)
