"""What CM1, A5 and RI3b share: reading the circuit's heads on texts, in the untouched model."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from circuiteval.circuits.circuit import NodeSet
from circuiteval.protocols.characterisation.corpora import encode_texts
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Comparison
from circuiteval.protocols.framework.spec import Undefined

if TYPE_CHECKING:
    from circuiteval.engine.analyses.heads import HeadReadings

PERMUTATIONS = 1999


def read_texts(context: RunContext, texts: Sequence[str]) -> "HeadReadings":
    from circuiteval.engine.analyses.heads import read_heads

    if all(node.is_mlp for node in context.circuit.nodes):
        raise Undefined("It reads attention heads, and the circuit has none.")
    return read_heads(context.engine, encode_texts(texts, context.tokenizer))


def of_heads(readings: np.ndarray, sites: NodeSet) -> np.ndarray:
    """[text, layer, head] to [text, a set's heads]. Named positions and MLPs play no part."""
    heads = [site.node for site in sites if not site.node.is_mlp]
    return readings[:, [node.layer for node in heads], [node.head for node in heads]]


def for_each_set(context: RunContext, value: Callable[[NodeSet], np.ndarray], n: int) -> Comparison[np.ndarray]:
    return Comparison(value(context.circuit.sites), n, [value(sites) for sites in context.random_sets(cheap=True)])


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
        rng=np.random.default_rng([seed, 6]),
    )
    return float(test.pvalue)
