"""Figures and verdicts in words, the same in every view."""

from collections.abc import Iterable, Sequence

from circuiteval import core
from circuiteval.results import Baseline, Flag, Metric, Result, naming
from circuiteval.results.controls import KINDS_OF_SET, speaking_for
from circuiteval.results.differences import Difference
from circuiteval.results.metric import Controls

ROUNDING_NOISE = 1e-14
CUSTOM = "CUSTOM."  # begins the ids of a user's own metrics
GROUNDWORK = ("patching", "weights")  # beside gates, these ran for D01 to read


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) < ROUNDING_NOISE:
        return "0"
    if value == int(value) and abs(value) < 1e6:
        return str(int(value))
    return f"{value:.3f}" if 1e-3 <= abs(value) < 10 else f"{value:.1f}" if 10 <= abs(value) < 1e4 else f"{value:.1e}"


def value_of(metric: Metric) -> str:
    return "unbounded" if metric.value is None and metric.verdict == "pass" else number(metric.value)


def ends_of(interval: tuple[float | None, float | None] | None) -> str:
    if interval is None or interval == (None, None):
        return ""
    low, high = interval
    return f"[{'-inf' if low is None else number(low)}, {'inf' if high is None else number(high)}]"


def interval_of(metric: Metric) -> str:
    return ends_of(metric.ci)


def intervals_of(figure: Metric | Difference) -> list[str]:
    """Over prompts, and across templates."""
    return [ends_of(figure.ci), ends_of(figure.ci_templates)]


def interval_headings(differences: Sequence[Difference]) -> list[str]:
    """A scan has no templates, and nor do a few prompts."""
    return ["over prompts", "across templates"] if any(each.ci_templates for each in differences) else ["interval"]


def differences_key(differences: Sequence[Difference]) -> str:
    rule = "Intervals are 95%. A difference is clear if its interval doesn't hold 0."
    if any(each.ci_templates for each in differences):
        rule = "Intervals are 95%, over prompts and across templates. A difference is clear if neither holds 0."
    chance = "Each metric is judged alone, so of many that don't really differ, about one in twenty will look clear."
    return f"{rule} {chance}"


def clarity(difference: Difference) -> str:
    return {False: "clear", True: "holds 0", None: ""}[difference.holds_zero]


def why_no_difference(differences: Sequence[Difference]) -> list[str]:
    """A line for each metric whose two values can't be subtracted."""
    return [f"{each.id}: {each.note}" for each in differences if each.difference is None]


def marks_of(metric: Metric) -> str:
    return ("*" if metric.borderline else "") + ("†" if metric.informative is False else "")


def verdict_of(metric: Metric) -> str:
    return metric.verdict + marks_of(metric)


def legend(metrics: Sequence[Metric]) -> str:
    """What the marks among these metrics mean."""
    sentences = {
        "*\u00a0Borderline: an interval includes the threshold.": any(metric.borderline for metric in metrics),
        "†\u00a0Uninformative: the verdict doesn't tell a good circuit from a bad one.": any(
            metric.informative is False for metric in metrics
        ),
        "↳\u00a0A companion: it speaks for the gate above where that is uninformative.": any(
            metric.companion_of for metric in metrics
        ),
    }
    return " ".join(sentence for sentence, needed in sentences.items() if needed)


def name_of(metric: Metric) -> str:
    return f"↳ {metric.id}" if metric.companion_of else metric.id


def with_companions(metrics: Sequence[Metric], result: Result) -> list[Metric]:
    """Each gate is followed by its companion."""
    companions = {metric.companion_of: [metric] for metric in result.metrics if metric.companion_of}
    return [each for metric in metrics if not metric.companion_of for each in [metric, *companions.get(metric.id, [])]]


def random_pass_share(result: Result, protocol: str) -> float | None:
    """The share of random sets that pass all of a protocol's gates that have a baseline."""
    gates = [speaking_for(gate, result.metrics) or gate for gate in result.gates if gate.protocol == protocol]
    passes = [gate.baseline.passes for gate in gates if gate.baseline]
    if not passes or len(set(map(len, passes))) > 1:
        return None
    return sum(map(all, zip(*passes, strict=True))) / len(passes[0])


def label(result: Result, protocol: str) -> str:
    return result.protocols[protocol].label


def uninformative(result: Result) -> list[str]:
    return [f"{metric.id}: {metric.why_uninformative}" for metric in result.metrics if metric.informative is False]


def tally(result: Result) -> str:
    """Such as `9 pass, 5 fail; a random set passes 1.5 on average`."""
    counted = {name: verdict for name, verdict in result.verdicts.items() if result.protocols[name].counted}
    verdicts = list(counted.values())
    own = ", ".join(f"{verdicts.count(v)} {v}" for v in ("pass", "fail", "inconclusive", "undefined") if v in verdicts)
    judged = [name for name, verdict in counted.items() if verdict in ("pass", "fail", "inconclusive")]
    shares = [share for name in judged if (share := random_pass_share(result, name)) is not None]
    if not shares:
        return f"{own}; no random sets to compare with" if judged else own
    of_fewer = f" of the {len(shares)} that ran any" if len(shares) < len(judged) else ""
    return f"{own}; a random set passes {sum(shares):.2f}{of_fewer} on average"


def caveats(result: Result) -> list[str]:
    """Each text once, after the protocols that raised it."""
    raised_by: dict[str, list[str]] = {}
    for caveat in result.caveats:
        raised_by.setdefault(caveat.text, []).extend([label(result, caveat.protocol)] if caveat.protocol else [])
    return [f"{core.listed(labels)}: {text}" if labels else text for text, labels in raised_by.items()]


def flags(result: Result) -> list[str]:
    return [f"{label(result, name)}: {flag}" for name, info in result.protocols.items() for flag in info.flagged]


def next_steps(result: Result) -> list[Flag]:
    return [info.next_step for info in result.protocols.values() if info.next_step]


def why_unfinished(result: Result) -> str:
    return result.error or "It was killed, or is still running."


def threshold_of(metric: Metric) -> str:
    return (metric.threshold or "").replace(">=", "≥").replace("<=", "≤")


def brief_threshold(metric: Metric) -> str:
    """Such as `≥ 0.5` or `0.8–1.2`."""
    bounds = metric.passes_at.bounds if metric.passes_at else []
    return "–".join(f"{bound:.12g}" for bound in bounds) if len(bounds) == 2 else threshold_of(metric)


def random_of(metric: Metric) -> str:
    """Such as `0.200 ± 0.400, p = 0.069, 25 of 100 pass`, with a line for each kind of set."""
    return "\n".join(_baseline(random, metric) for random in metric.baselines if random.sets)


def _baseline(random: Baseline, metric: Metric) -> str:
    spread = "" if random.sd is None else f" ± {number(random.sd)}"
    parts = [] if random.mean is None else [number(random.mean) + spread]
    parts += [] if random.p is None else [f"p = {number(random.p)}"]
    parts += [f"{sum(random.passes)} of {random.sets} pass"] if random.passes else []
    # The p-value is of the circuit's value on these prompts, which isn't the one that stands beside it.
    fewer = f"\n(on {random.prompts} prompts, where the circuit has {number(random.circuit_value)})"
    kind = f"{KINDS_OF_SET[random.match]}: " if random.match and metric.second_baseline else ""
    return (
        kind + ", ".join(parts) + ("" if random.prompts in (None, metric.n) or random.circuit_value is None else fewer)
    )


def brief_baseline(random: Baseline) -> str:
    """Such as `0.20±0.40 p=0.069`."""
    figures = [each for each in (random.mean, random.sd) if each is not None]
    # A user's metric may be of any size.
    largest = max(map(abs, [*figures, random.circuit_value or 0]))
    form = ".2f" if largest < ROUNDING_NOISE or 0.005 <= largest < 1e4 else ".1e"
    spread = "±".join(format(each, form) for each in figures)
    return " ".join(filter(None, [spread, "" if random.p is None else f"p={random.p:.3f}"]))


def controls_of(metric: Metric) -> str:
    """What the empty circuit and the ceiling score."""
    controls = metric.controls or Controls()
    named = {"the empty circuit": controls.empty, controls.ceiling_of: controls.ceiling}
    parts = [f"{name} has {number(value)}" for name, value in named.items() if value is not None]
    return f"For comparison, {' and '.join(parts)}." if parts else ""


def is_custom(metric: Metric) -> bool:
    return metric.id.startswith(CUSTOM)


def headlines(result: Result, protocol: str) -> list[Metric]:
    """A protocol's gates, or a user's own metrics. With neither, its first metric stands for it."""
    own = [metric for metric in result.metrics if metric.protocol == protocol]
    return [metric for metric in own if metric.is_gate or is_custom(metric)] or own[:1]


def scores(result: Result) -> list[Metric]:
    """The metrics that are worth a row though nothing judges them: those of the protocols that have no gate."""
    passed_over = {gate.protocol for gate in result.gates} | set(GROUNDWORK if result.gates else ())
    return [metric for metric in result.metrics if metric.protocol not in passed_over or is_custom(metric)]


def featured(result: Result) -> list[Metric]:
    """The rows of a table that stands for the run."""
    return with_companions(result.gates, result) + scores(result)


def subject(*results: Result) -> str:
    """Such as `The ioi circuit on the ioi task in gpt2`. Of several results, it counts what they differ in."""

    def shared(names: Iterable[str | None], plural: str) -> str:
        distinct = list(dict.fromkeys(filter(None, names)))
        return f"{len(distinct)} {plural}" if len(distinct) > 1 else "".join(distinct)

    of_circuits = [result for result in results if result.universe or not result.protocols]
    ran = list(dict.fromkeys(label(result, name) for result in results for name in result.protocols))
    studied = shared(map(_circuit, of_circuits), "circuits") or (core.listed(ran) if len(ran) <= 2 else "Evals")
    prompts = shared(map(naming.prompts_name, results), "sets of prompts")
    return f"{studied}{f' on {prompts}' if prompts else ''} in {shared(map(naming.model_name, results), 'models')}"


def _circuit(result: Result) -> str:
    if name := naming.circuit_title(result):
        return name
    if members := naming.circuit_name(result):
        return f"The circuit of {members}"
    return "The empty circuit" if result.universe else "A run"


def facts(result: Result) -> list[str]:
    """What goes with the subject, such as `mean ablation` and `200 prompts`."""
    made = result.provenance
    if "prompts_n" not in made:
        return []
    size = [] if result.choices.get("prompts") == "inline" else [core.counted(made["prompts_n"], "prompt")]
    return [f"{made['ablation']} ablation", *size]


def gate_notes(result: Result) -> list[str]:
    """Why a gate is undefined or unbounded."""
    return [f"{gate.id}: {gate.note}" for gate in result.gates if gate.value is None]
