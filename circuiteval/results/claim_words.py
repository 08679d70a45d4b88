"""The sentences that say why a claim has its outcome. They are stored with it, and every view shows the same ones."""

from collections.abc import Sequence

from circuiteval.core import counted, listed
from circuiteval.results.metric import Metric
from circuiteval.results.record import Doubt

# For each claim: what the circuit scores, and what its random sets score.
FINDINGS = {
    "sufficient": ("The circuit alone keeps {} of the behaviour", "{} keep {}"),
    "necessary": ("Removing the circuit costs {} of the behaviour", "removing {} costs {}"),
    "general": ("On padded prompts, the circuit alone keeps {} of the behaviour", "{} keep {}"),
    "parsimonious": ("The circuit's share of the behaviour is {} times its share of the model", "{} score {}"),
}
RANDOM = {"layer": "random circuits from the same layers", "uniform": "random circuits from any layer"}
PROBE = "its output doesn't tell well enough when the model is right (D09)"
# What it means that a check fails, by its id or else by its protocol.
CHECKS = {
    "C21.output_variants": "five ways of scoring it disagree (C21)",
    "HYP.sufficiency_p": "alone, it is no closer to the model than random circuits are (HYP)",
    "HYP.equivalence_p": "a test refutes that it is equivalent to the model (HYP)",
    "D04.ce_delta": "removing it costs too little loss, beside removing everything else (D04)",
    "D05.per_token_nll": "removing it hardly raises the loss on the answer (D05)",
    "HYP.necessity_p": "removing it changes no more than removing random circuits does (HYP)",
    "CM2.error_boundary_analysis": "it doesn't succeed and fail where the model does (CM2)",
    "D08.kl_coding_cost": "alone, it predicts tokens unlike the model's (D08's KL)",
    "HYP.superfluous": "some of its members are superfluous (HYP)",
    "D08.normalized": "it isn't sufficient",
    "d09": PROBE,
}
INSUFFICIENT = "But it isn't sufficient."


def finding(claim: str, test: Metric) -> str:
    """The defining figure, with its interval over prompts and the random sets' mean."""
    own, of_random = FINDINGS[claim]
    assert test.value is not None
    sentence = own.format(_figure(claim, test.value))
    if test.ci and (low := test.ci[0]) is not None and (high := test.ci[1]) is not None:
        dash = "–" if low >= 0 else " to "
        sentence += f" ({_figure(claim, low).removesuffix('%')}{dash}{_figure(claim, high)})"
    if (random := test.baseline) and random.mean is not None:
        sets = RANDOM.get(random.match or "", "random circuits")
        sentence += f"; {of_random.format(sets, _figure(claim, random.mean))}"
    return f"{sentence}."


def shortfall(claim: str, test: Metric) -> str:
    """Which side of its threshold a failed test lies on."""
    assert test.passes_at is not None and test.value is not None
    if (most := test.passes_at.high) is not None and test.value > most:
        return f"It overshoots the model: the claim allows {_figure(claim, most)} at most."
    return f"The claim needs {_figure(claim, test.passes_at.bounds[0])}."


def counted_against(checks: Sequence[Metric]) -> str:
    clauses = dict.fromkeys(CHECKS.get(check.id) or CHECKS[check.protocol] for check in checks)
    return f"But {listed(list(clauses))}."


def doubt(claim: str, kind: Doubt, test: Metric) -> str:
    """Why a test that has a value leaves its claim open."""
    assert test.passes_at is not None and test.value is not None
    value, random = test.value, test.hardest_baseline
    if kind == "interval":
        nearest = min(test.passes_at.bounds, key=lambda bound: abs(bound - value))
        within = "The interval includes" if test.ci else "There is no interval that leaves out"
        return f"{within} the threshold of {_figure(claim, nearest)}."
    if random is None or random.p is None:
        return "There are no random circuits to compare it with."
    if kind == "few_sets":
        return f"With {counted(random.sets, 'random circuit')}, chance can't be ruled out."
    if kind == "uninformative":
        return str(test.why_uninformative)
    return f"Of the {random.sets} random circuits, {random.as_good} {'does' if random.as_good == 1 else 'do'} as well."


def _figure(claim: str, value: float) -> str:
    text = f"{round(value, 1) + 0:.1f}" if claim == "parsimonious" else f"{round(100 * value)}%"
    return text.replace("-", "−")
