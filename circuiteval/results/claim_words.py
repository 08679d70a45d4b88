"""The claims, and the sentences that say why each has its outcome. They are stored, so every view shows the same."""

from collections.abc import Sequence
from typing import NamedTuple

from circuiteval.core import counted, listed
from circuiteval.results.conclusions import Doubt
from circuiteval.results.metric import Metric


class ClaimWords(NamedTuple):
    statement: str
    figure: str  # what its defining figure is called
    of_circuit: str  # takes the defining figure
    of_random: str  # takes the kind of random circuit, and their mean
    in_percent: bool = True
    presupposes: str | None = None  # an earlier claim, without which this one isn't supported


CLAIMS = {
    "sufficient": ClaimWords(
        "The circuit alone is enough for the behaviour.",
        "faithfulness",
        "The circuit alone keeps {} of the behaviour",
        "{} keep {}",
    ),
    "necessary": ClaimWords(
        "Without the circuit, the model loses the behaviour.",
        "damage",
        "Removing the circuit costs {} of the behaviour",
        "removing {} costs {}",
    ),
    "general": ClaimWords(
        "The circuit still follows the model on padded prompts.",
        "padded faithfulness",
        "On padded prompts, the circuit alone keeps {} of the behaviour",
        "{} keep {}",
    ),
    "parsimonious": ClaimWords(
        "The circuit explains much for its size.",
        "faithfulness for its size",
        "The circuit's share of the behaviour is {} times its share of the model",
        "{} score {}",
        in_percent=False,
        presupposes="sufficient",
    ),
}
RANDOM = {"layer": "random circuits from the same layers", "uniform": "random circuits from any layer"}


def finding(claim: str, test: Metric) -> str:
    """State the defining figure, with its interval over prompts and the random sets' mean."""
    assert test.value is not None
    sentence = CLAIMS[claim].of_circuit.format(_figure(claim, test.value))
    if test.ci and (low := test.ci[0]) is not None and (high := test.ci[1]) is not None:
        dash = "–" if low >= 0 else " to "
        sentence += f" ({_figure(claim, low).removesuffix('%')}{dash}{_figure(claim, high)})"
    if (random := test.baseline) and random.mean is not None:
        sets = RANDOM.get(random.match or "", "random circuits")
        sentence += f"; {CLAIMS[claim].of_random.format(sets, _figure(claim, random.mean))}"
    return f"{sentence}."


def shortfall(claim: str, test: Metric) -> str:
    """Say on which side of its threshold a failed test lies."""
    assert test.passes_at is not None and test.value is not None
    if (most := test.passes_at.high) is not None and test.value > most:
        return f"It overshoots the model: the claim allows {_figure(claim, most)} at most."
    return f"The claim needs {_figure(claim, test.passes_at.bounds[0])}."


def counted_against(failures: Sequence[str]) -> str:
    """Say what the failed checks mean. Several checks may share a clause."""
    return f"But {listed(list(dict.fromkeys(failures)))}."


def doubt(claim: str, kind: Doubt, test: Metric) -> str:
    """Say why a test that has a value leaves its claim open."""
    assert test.passes_at is not None and test.value is not None
    value = test.value
    if kind == "interval":
        nearest = min(test.passes_at.bounds, key=lambda bound: abs(bound - value))
        within = "The interval includes" if test.ci else "There is no interval that leaves out"
        return f"{within} the threshold of {_figure(claim, nearest)}."
    random = test.hardest_baseline
    if random is None or random.p is None:
        return "There are no random circuits to compare it with."
    if kind == "few_sets":
        return f"With {counted(random.sets, 'random circuit')}, chance can't be ruled out."
    if kind == "uninformative":
        return str(test.why_uninformative)
    return f"Of the {random.sets} random circuits, {random.as_good} {'does' if random.as_good == 1 else 'do'} as well."


def _figure(claim: str, value: float) -> str:
    text = f"{round(100 * value)}%" if CLAIMS[claim].in_percent else f"{round(value, 1) + 0:.1f}"
    return text.replace("-", "−")
