"""Figures and verdicts in words, the same in every view."""

import re

from circuiteval.results.metric import Metric
from circuiteval.results.record import Result

SIGNIFICANT = 0.05
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Control characters, which could move a cursor or reorder a line, are spelled out. Line breaks stay."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if value == int(value) and abs(value) < 1e6:
        return str(int(value))
    return f"{value:.3f}" if 1e-3 <= abs(value) < 10 else f"{value:.1f}" if 10 <= abs(value) < 1e4 else f"{value:.1e}"


def value_of(metric: Metric) -> str:
    return "unbounded" if metric.value is None and metric.verdict == "pass" else number(metric.value)


def interval_of(metric: Metric) -> str:
    if metric.ci is None or metric.ci == (None, None):
        return ""
    low, high = metric.ci
    return f"[{'-inf' if low is None else number(low)}, {'inf' if high is None else number(high)}]"


def verdict_of(metric: Metric) -> str:
    return f"{metric.verdict}*" if metric.borderline else metric.verdict


def random_pass_share(result: Result, protocol: str) -> float | None:
    """The share of random sets that pass all of a protocol's gates that have a baseline."""
    passes = [gate.baseline.passes for gate in result.gates if gate.protocol == protocol and gate.baseline]
    if not passes or len(set(map(len, passes))) > 1:
        return None
    return sum(map(all, zip(*passes, strict=True))) / len(passes[0])


def label(result: Result, protocol: str) -> str:
    return result.protocols[protocol].title.partition(":")[0]


def conclusions(result: Result) -> list[tuple[str, list[str]]]:
    """The closing summary: headings, each with its lines. Headings with nothing under them are left out."""
    counted = {name: result.protocols[name] for name in result.verdicts if result.protocols[name].counted}

    def having(verdict: str) -> list[str]:
        return [name for name in counted if result.verdicts[name] == verdict]

    shares = {name: random_pass_share(result, name) or 0 for name in having("pass")}
    parts = {
        "Shown": [f"{label(result, n)}: {counted[n].shows}; not {counted[n].does_not_show}." for n in having("pass")],
        "Not shown": [
            f"{label(result, n)}: that {counted[n].shows}."
            + (not counted[n].strict) * f" It reads {counted[n].reading}, which is no defect."
            for n in having("fail")
        ],
        "Undecided": [f"{label(result, n)}: {_reason(result, n)}" for n in having("undefined")],
        "Passes that random circuits also get": [
            f"{label(result, name)}: {share:.0%} of the random sets pass."
            for name, share in shares.items()
            if share > SIGNIFICANT
        ],
    }
    return [(heading, lines) for heading, lines in parts.items() if lines]


def tally(result: Result) -> str:
    """Such as `9 pass, 5 fail`."""
    counted = [verdict for name, verdict in result.verdicts.items() if result.protocols[name].counted]
    return ", ".join(f"{counted.count(v)} {v}" for v in ("pass", "fail", "undefined") if v in counted)


def _reason(result: Result, protocol: str) -> str | None:
    undefined = [m for m in result.metrics if m.protocol == protocol and m.verdict == "undefined"]
    return min(undefined, key=lambda metric: not metric.is_gate).note
