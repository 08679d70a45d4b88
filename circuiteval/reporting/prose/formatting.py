"""A metric's value, intervals, verdict and random sets as text, the same in every view."""

from collections.abc import Sequence

from circuiteval.results import Baseline, Metric
from circuiteval.results.differences import Difference
from circuiteval.results.judge import KINDS_OF_SET
from circuiteval.results.metric import Controls

ROUNDING_NOISE = 1e-14


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) < ROUNDING_NOISE:
        return "0"
    if value == int(value) and abs(value) < 1e6:
        return str(int(value))
    if 1e-3 <= abs(value) < 10:
        return f"{value:.3f}"
    return f"{value:.1f}" if 10 <= abs(value) < 1e4 else f"{value:.1e}"


def name_of(metric: Metric) -> str:
    return f"↳ {metric.id}" if metric.companion_of else metric.id


def value_of(metric: Metric) -> str:
    return "unbounded" if metric.value is None and metric.verdict == "pass" else number(metric.value)


def interval(ends: tuple[float | None, float | None] | None) -> str:
    if ends is None or ends == (None, None):
        return ""
    low, high = ends
    return f"[{'-inf' if low is None else number(low)}, {'inf' if high is None else number(high)}]"


def intervals_of(figure: Metric | Difference) -> list[str]:
    """Return the interval over prompts and the one across templates. Either may be empty."""
    return [interval(figure.ci), interval(figure.ci_templates)]


def value_with_interval(metric: Metric) -> str:
    return "undefined" if metric.verdict == "undefined" else f"{value_of(metric)} {interval(metric.ci)}".strip()


def marks_of(metric: Metric) -> str:
    return ("*" if metric.borderline else "") + ("†" if metric.informative is False else "")


def verdict_of(metric: Metric) -> str:
    return metric.verdict + marks_of(metric)


def legend(metrics: Sequence[Metric]) -> str:
    """Explain the marks that these metrics carry."""
    sentences = []
    if any(metric.borderline for metric in metrics):
        sentences.append("*\u00a0Borderline: an interval includes the threshold.")
    if any(metric.informative is False for metric in metrics):
        sentences.append("†\u00a0Uninformative: the verdict doesn't tell a good circuit from a bad one.")
    if any(metric.companion_of for metric in metrics):
        sentences.append("↳\u00a0A companion: it decides in place of the gate above where that is uninformative.")
    return " ".join(sentences)


def threshold_of(metric: Metric, brief: bool = False) -> str:
    """Return the values that pass, such as `≥ 0.5` or `in [0.8, 1.2]`. In brief the latter is `0.8–1.2`."""
    if metric.passes_at is None:
        return ""
    bounds = [f"{bound:.12g}" for bound in metric.passes_at.bounds]
    if len(bounds) == 2:
        return "–".join(bounds) if brief else f"in [{', '.join(bounds)}]"
    return f"{'≤' if metric.passes_at.low is None else '≥'} {bounds[0]}"


def is_on_subset(random: Baseline, metric: Metric) -> bool:
    """Return whether the random sets ran on fewer prompts than the metric did."""
    return random.prompts not in (None, metric.n)


def baselines_of(metric: Metric) -> str:
    """Return a line for each kind of random set, such as `0.200 ± 0.400, p = 0.069, 25 of 100 pass`."""
    return "\n".join(_baseline(random, metric) for random in metric.baselines if random.sets)


def _baseline(random: Baseline, metric: Metric) -> str:
    spread = "" if random.sd is None else f" ± {number(random.sd)}"
    parts = [] if random.mean is None else [number(random.mean) + spread]
    parts += [] if random.p is None else [f"p = {number(random.p)}"]
    parts += [f"{sum(random.passes)} of {random.sets} pass"] if random.passes else []
    text = ", ".join(parts)
    if random.match and len(metric.baselines) > 1:
        text = f"{KINDS_OF_SET[random.match]}: {text}"
    if is_on_subset(random, metric) and random.circuit_value is not None:
        # The p-value is of the circuit's value on the subset, and not of the value that stands beside it.
        text += f"\n(on {random.prompts} prompts, where the circuit has {number(random.circuit_value)})"
    return text


def brief_baseline(random: Baseline | None) -> str:
    """Return the random sets in a few characters, such as `0.20±0.40 p=0.069`."""
    if random is None:
        return ""
    figures = [each for each in (random.mean, random.sd) if each is not None]
    # A user's metric may be of any size.
    largest = max(map(abs, [*figures, random.circuit_value or 0]))
    form = ".2f" if largest < ROUNDING_NOISE or 0.005 <= largest < 1e4 else ".1e"
    spread = "±".join(format(each, form) for each in figures)
    return " ".join(filter(None, [spread, "" if random.p is None else f"p={random.p:.3f}"]))


def controls_of(metric: Metric) -> str:
    """Say what the empty circuit and the ceiling score."""
    controls = metric.controls or Controls()
    named = {"the empty circuit": controls.empty, controls.ceiling_of: controls.ceiling}
    parts = [f"{name} has {number(value)}" for name, value in named.items() if value is not None]
    return f"For comparison, {' and '.join(parts)}." if parts else ""
