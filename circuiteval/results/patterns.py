"""The evidence patterns: what several verdicts say together. An uninformative gate falls back on its companion."""

from collections.abc import Iterable, Mapping

from circuiteval.results.judge import gate_or_fallback, verdict_of_gates
from circuiteval.results.metric import Metric
from circuiteval.results.record import Outcome, Pattern

CONCENTRATED = 0.5

# Each part is a protocol or a metric id, and the verdict that it needs or the least value.
PATTERNS: dict[str, dict[str, str | float]] = {
    "robust sufficiency": {"c20": "pass", "c21": "pass", "d07": "pass"},
    "concentrated necessity": {"d04": "pass", "D05.last_pos_fraction": CONCENTRATED},
    "parsimonious and well bounded": {"d08": "pass", "cm2": "pass"},
    "clear separability": {"C14.d_prime": "pass", "D09.advantage": "pass"},
    "shared graded computation": {"e6b": "pass", "a5": "pass"},
    "necessary but insufficient": {"c20": "fail", "d04": "pass"},
}


def find_patterns(metrics: Iterable[Metric]) -> list[Pattern]:
    """Judge each pattern. The metrics must come from one model, circuit, prompt set and ablation."""
    by_id = {metric.id: metric for metric in metrics}
    return [_pattern(name, parts, by_id) for name, parts in PATTERNS.items()]


def _pattern(name: str, parts: Mapping[str, str | float], by_id: Mapping[str, Metric]) -> Pattern:
    met: list[bool | None] = []
    figures: dict[str, float | None] = {}
    rules = []
    for part, need in parts.items():
        gates = [m for m in by_id.values() if m.id == part or (m.protocol == part and m.is_gate)]
        fallbacks = [gate_or_fallback(gate, by_id.values()) for gate in gates]
        figures.update({metric.id: metric.value for metric in [*gates, *fallbacks]})
        if isinstance(need, str):
            verdict = verdict_of_gates(gates, list(by_id.values()))
            met.append(verdict == need if verdict in ("pass", "fail") else None)
            rules.append(f"{part} {'passes' if need == 'pass' else 'fails'}")
        else:
            value = figures.get(part)
            met.append(None if value is None else value >= need)
            rules.append(f"{part} >= {need}")
    outcome: Outcome = "unknown" if None in met else "holds" if all(met) else "does_not_hold"
    return Pattern(name, outcome, ", ".join(rules), figures)
