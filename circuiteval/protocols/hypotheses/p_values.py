"""The tests themselves, on plain arrays. A score is the LD on each prompt."""

import numpy as np

from circuiteval.core.seeds import Stream, generator

TIE = 1e-4  # scores this close differ by rounding alone, which mustn't decide a test


def further(distances: np.ndarray | float, than: np.ndarray | float) -> int:
    """Count the distances that are larger than `than` by more than rounding."""
    return int(np.sum(np.sqrt(distances) > np.sqrt(than) + TIE))


def equivalence_p(circuit: np.ndarray, full: np.ndarray, epsilon: float) -> float:
    """Test the null that the circuit's share of wins over the model is within `epsilon` of one half."""
    from scipy.stats import binom

    untied = (circuit - full)[np.abs(circuit - full) > TIE]
    n = len(untied)
    wins = int((untied > 0).sum())
    outcomes = np.arange(n + 1)
    as_uneven = outcomes[np.abs(2 * outcomes - n) >= abs(2 * wins - n)]
    return 1.0 if len(as_uneven) > n else float(binom.pmf(as_uneven, n, 0.5 + epsilon).sum())


def independence_p(knockout: np.ndarray, full: np.ndarray, permutations: int, seed: int) -> float:
    """Test the null of independence by permutations of HSIC. A constant is independent of anything."""
    if min(np.ptp(knockout), np.ptp(full)) <= TIE:
        return 1.0
    one = _centred_kernel(knockout)
    other = _centred_kernel(full)
    rng = generator(seed, Stream.PERMUTATIONS)
    hsic = np.vdot(one, other)
    orders = (rng.permutation(len(full)) for _ in range(permutations))
    # An order that only swaps equal scores gives the same sum, but for rounding.
    as_large = sum(np.vdot(one, other[order][:, order]) >= hsic * (1 - 1e-9) for order in orders)
    return float(1 + as_large) / (1 + permutations)


def upper_tail(count: int, trials: int, quantile: float) -> float:
    """Return a binomial p that is small if the circuit beats more than `quantile` of its references."""
    from scipy.stats import binom

    return float(binom.sf(count - 1, trials, quantile))


def lower_tail(count: int, trials: int, quantile: float) -> float:
    """Return a binomial p that is small if the circuit beats less than `quantile` of its references."""
    from scipy.stats import binom

    return float(binom.cdf(count, trials, quantile))


def _centred_kernel(scores: np.ndarray) -> np.ndarray:
    """Return a centred Gaussian kernel, as wide as the median distance between scores that differ."""
    distances = np.abs(scores[:, None] - scores)
    kernel = np.exp(-0.5 * (distances / np.median(distances[distances > TIE])) ** 2)
    return kernel - kernel.mean(axis=0) - kernel.mean(axis=1, keepdims=True) + kernel.mean()
