"""The checks of a stored result that its types can't make. Each raises a `ValueError` that names what is wrong."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from circuiteval.core import shown
from circuiteval.results.claim_words import CLAIMS
from circuiteval.results.record import Result

DEEPEST = 50  # lists and mappings within each other
# These fields have defaults, which would silently take the place of a lost key.
METRIC_KEYS = ("ci", "n", "passes_at", "verdict", "borderline", "baselines", "protocol")
PROTOCOL_KEYS = ("settings", "error")


def check_depth(record: Any) -> None:
    """Refuse JSON that isn't a mapping, or is nested too deep for the views to print."""
    if not isinstance(record, dict):
        raise ValueError("it holds no mapping")
    level: list[Any] = [record]
    for _ in range(DEEPEST):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for values in inner for value in values if isinstance(value, dict | list)]
    if level:
        raise ValueError(f"it is nested more than {DEEPEST} deep")


def check_keys(record: Mapping[str, Any]) -> None:
    """Refuse a record in which a metric or a protocol has lost a key that has a default."""
    for index, metric in enumerate(record["metrics"]):
        _require_keys(metric, f"metrics.{index}", METRIC_KEYS)
    for name, info in record["protocols"].items():
        _require_keys(info, f"protocols.{name}", PROTOCOL_KEYS)
    if "circuit_nodes" in record["provenance"] and not record["universe"]:
        raise ValueError("universe is missing")


def check_agreement(result: Result) -> None:
    """Refuse a result whose parts don't refer to each other."""
    tests = [claim.test for claim in result.claims if claim.test]
    noted = [each.protocol for each in (*result.caveats, *result.method_notes) if each.protocol]
    named = [*result.verdicts, *(metric.protocol for metric in (*result.metrics, *tests)), *noted]
    _require_protocols("protocols", named, result.protocols)
    _require_protocols("verdicts", result.protocols, result.verdicts)
    judged = [name for name, verdict in result.verdicts.items() if verdict != "info"]
    _require_protocols("metrics", judged, {metric.protocol for metric in result.metrics})
    if other := {claim.name for claim in result.claims} - set(CLAIMS):
        raise ValueError(f"claims: {shown(min(other))} is no claim")
    for metric in (*result.metrics, *tests):
        if metric.passes_at and not metric.passes_at.bounds:
            raise ValueError(f"the threshold of {metric.id} has no bound")
    if result.protocols and not result.setup.model:
        raise ValueError("provenance.model is missing")
    if result.config and "circuiteval" not in result.setup.job.versions:
        raise ValueError("provenance.versions.circuiteval is missing")


def _require_keys(stored: Mapping[str, Any], place: str, keys: Iterable[str]) -> None:
    for key in keys:
        if key not in stored:
            raise ValueError(f"{place}.{key} is missing")


def _require_protocols(part: str, protocols: Iterable[str], present: Collection[str]) -> None:
    if missing := set(protocols) - set(present):
        raise ValueError(f"{part} has nothing for {shown(min(missing))}")
