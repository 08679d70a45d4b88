"""Trains a ranking, so that its best few keep the model's behaviour. The mask is Matryoshka Attribution's.

1. A candidate's score starts as the log of its absolute first-order score. The lower half is raised to the median.
2. Each step draws a size. The gates are sigmoid((score - threshold) / TEMPERATURE), with the threshold at which they
   sum to that size.
3. Adam moves the scores against the gradient of a few prompts' loss. The threshold moves with the scores, so one
   candidate's gate can only open where others close.
4. In the second half the best of that size run at 1 and the rest at 0, as in a circuit, and the gradient is still
   passed back through the gates. Meanwhile the learning rate falls to 0.
5. The ranking is the scores' mean over the last quarter of the steps, since the members near a size's threshold swap
   places from one step to the next.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circuiteval.core import InputError
from circuiteval.protocols.discovery.discover.ranking import strongest

PROMPTS_PER_STEP = 2
TEMPERATURE = 0.5
LEARNING_RATE = 0.1
ADAM_DECAYS = 0.9, 0.999
ADAM_EPSILON = 1e-8
GOLDEN_SECTION = (math.sqrt(5) - 1) / 2
FAR = 40 * TEMPERATURE  # a gate is 0 or 1 this far from the threshold

Gradient = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]  # from prompts and gates


class Step(NamedTuple):
    prompts: np.ndarray
    size: int


class Diverged(InputError):
    """A training whose ranking would mean nothing."""

    def __str__(self) -> str:
        return (
            f"The training diverged: {self.args[0]}. There is no circuit. Use model.dtype=float32 if you don't "
            "already, or else another ablation or protocol.method=eap_ig."
        )


def draw_steps(prompts: np.ndarray, sizes: tuple[int, int], count: int, rng: np.random.Generator) -> list[Step]:
    """Return each step's prompts and size.

    The prompts are put into batches once, so that their full runs and ablated values can be cached. The sizes are
    log-uniform, and each lies far from the last few, so that no stretch of steps lacks small or large ones.
    """
    batches = np.array_split(rng.permutation(prompts), math.ceil(len(prompts) / PROMPTS_PER_STEP))
    turns = np.concatenate([rng.permutation(len(batches)) for _ in range(math.ceil(count / len(batches)))])
    smallest, largest = sizes
    shares = (rng.random() + GOLDEN_SECTION * np.arange(count)) % 1
    drawn = np.rint(smallest * (largest / smallest) ** shares).astype(int)
    return [Step(np.sort(batches[turn]), size) for turn, size in zip(turns.tolist(), drawn.tolist(), strict=False)]


def soft_gates(scores: np.ndarray, size: int) -> np.ndarray:
    """Return the gates that sum to `size`."""
    from scipy.optimize import brentq
    from scipy.special import expit

    def gates(threshold: float) -> np.ndarray:
        return expit((scores - threshold) / TEMPERATURE)

    total = min(size, len(scores) - 0.5)  # no threshold opens them all
    return gates(brentq(lambda threshold: gates(threshold).sum() - total, scores.min() - FAR, scores.max() + FAR))


def gradient_in_scores(gates: np.ndarray, in_gates: np.ndarray) -> np.ndarray:
    """Pass a gradient back through `soft_gates`."""
    slopes = gates * (1 - gates) / TEMPERATURE
    return slopes * (in_gates - np.average(in_gates, weights=slopes + np.finfo(float).tiny))


@dataclass
class Training:
    """All that one training has to remember. Its fields are arrays, so that they can be stored."""

    scores: np.ndarray
    averaged: np.ndarray  # the scores' mean over the last quarter of the steps, as far as it has gone
    moments: np.ndarray  # Adam's running means of the gradient and of its square
    losses: np.ndarray  # of the steps so far

    @classmethod
    def starting_from(cls, first_order: np.ndarray) -> "Training":
        strengths = np.abs(first_order.astype(float))
        floor = max(np.median(strengths), 1e-6 * strengths.max(), np.finfo(float).tiny)  # most may be exactly 0
        scores = np.log(np.maximum(strengths, floor))
        return cls(scores, scores, np.zeros((2, len(scores))), np.empty(0))

    @property
    def ranked(self) -> np.ndarray:
        """The result. Its lowest score is 0, so that its order is that of the absolute values."""
        return self.averaged - self.averaged.min()

    def advance(self, steps: list[Step], gradient: Gradient) -> None:
        """Take the next of the steps."""
        done = len(self.losses)
        prompts, size = steps[done]
        left = 1 - done / len(steps)
        gates = run_at = soft_gates(self.scores, size)
        if left <= 0.5:
            run_at = np.zeros_like(gates)
            run_at[strongest(self.scores - self.scores.min(), size)] = 1
        loss, in_gates = gradient(prompts, run_at)
        if not (math.isfinite(loss) and np.isfinite(in_gates).all()):
            raise Diverged(f"at step {done + 1}, the loss or its gradient isn't finite")
        self.losses = np.append(self.losses, loss)
        self._descend(gradient_in_scores(gates, in_gates), LEARNING_RATE * min(1, 2 * left))
        averaged_steps = max(1, done + 1 - 3 * len(steps) // 4)
        self.averaged = self.averaged + (self.scores - self.averaged) / averaged_steps

    def _descend(self, gradient: np.ndarray, rate: float) -> None:
        decays = np.array(ADAM_DECAYS)[:, None]
        self.moments = decays * self.moments + (1 - decays) * np.stack([gradient, gradient**2])
        mean, square = self.moments / (1 - decays ** len(self.losses))
        self.scores = self.scores - rate * mean / (np.sqrt(square) + ADAM_EPSILON)

    def check_losses(self, of_empty: float) -> None:
        """Refuse a training whose last quarter is clearly worse than its first, and than keeping nothing."""
        quarter = len(self.losses) // 4
        if quarter < 2:
            return
        early, late = self.losses[:quarter], self.losses[-quarter:]
        noise = math.sqrt((early.var(ddof=1) + late.var(ddof=1)) / quarter)
        if late.mean() > max(early.mean(), of_empty) + 3 * noise:
            raise Diverged(
                f"its loss rose from {early.mean():.3g} to {late.mean():.3g}, where the empty run's is {of_empty:.3g}"
            )
