"""What a W&B run holds, as plain values. W&B reads a dot in a key as nesting, so keys have slashes."""

from typing import Any

import pandas as pd

from circuiteval.reporting.prose.run_view import scope_of
from circuiteval.results import Result

FLAT_KEYS = ("model", "circuit", "protocol", "ablation", "prompts", "seed")
SENT_AS_TABLE = ("circuit_edges", "circuit_scores")  # of the provenance: too long for a config
BESIDE_VALUE = ("ci_low", "ci_high", "ci_templates_low", "ci_templates_high", "random_mean", "random_sd")
OF_VERDICT = ("threshold", "verdict", "borderline", "informative", "why_uninformative", "random_p", "random_pass_rate")


def key_of(name: str) -> str:
    return name.replace(".", "/")


def config_of(result: Result) -> dict[str, Any]:
    """Return a run's config. The choices are flat keys to group by, and `wandb agent` overwrites those it sweeps."""
    flat = {**result.choices, "seed": result.setup.job.seed}
    provenance = {key: value for key, value in result.provenance.items() if key not in SENT_AS_TABLE}
    # These tell apart two runs that differ only in what is withheld.
    provenance["protocol_hashes"] = {name: info.key for name, info in result.protocols.items()}
    return _without_dots({**flat, "config": result.config, "provenance": provenance})


def summary_of(result: Result) -> dict[str, Any]:
    """Return the values that a run shows. An undefined metric has its verdict, and no value."""
    summary: dict[str, Any] = {"status": result.status, "error": result.error}
    summary |= {"universe": result.universe, "scope": " ".join(scope_of(result)) or None}
    summary |= {f"verdict/{name}": verdict for name, verdict in result.verdicts.items()}
    for metric, row in zip(result.metrics, result.to_frame().to_dict("records"), strict=True):
        key = key_of(metric.id)
        summary[key] = metric.value
        parts = [*BESIDE_VALUE, *(() if metric.verdict == "info" else OF_VERDICT)]
        summary |= {f"{key}/{part}": row[part] for part in parts}
    return {key: value for key, value in summary.items() if not pd.isna(value)}


def conclusions_of(result: Result) -> dict[str, str]:
    patterns = {f"pattern/{pattern.name}": pattern.outcome for pattern in result.patterns}
    return {**patterns, **{f"claim/{claim.name}": claim.outcome for claim in result.claims}}


def whole_tables_of(result: Result) -> dict[str, pd.DataFrame]:
    """Return the tables about the whole result, which belong to no one protocol."""
    caveats = pd.DataFrame([(each.protocol, each.text) for each in result.caveats], columns=["protocol", "caveat"])
    flagged = [(name, str(flag)) for name, info in result.protocols.items() for flag in info.flagged]
    flags = pd.DataFrame(flagged, columns=["protocol", "flag"])
    tables = {"metrics": result.to_frame(), "caveats": caveats, "flags": flags}
    if (circuit := result.setup.circuit) and (graph := circuit.selection.graph).prunes:
        scores = {"score": circuit.scores} if circuit.scores else {}
        at = graph.position_columns(circuit.selection, circuit.selection.indices)
        tables[f"circuit.{graph.level}"] = pd.DataFrame({graph.noun: list(circuit.selection.members), **at, **scores})
    return tables


def _without_dots(value: Any) -> Any:
    if isinstance(value, dict):
        return {key_of(str(key)): _without_dots(inner) for key, inner in value.items()}
    return value
