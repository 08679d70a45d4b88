"""What a W&B run holds, as plain values. W&B reads a dot in a key as nesting, so keys have slashes."""

import secrets
from dataclasses import dataclass
from typing import Any

import pandas as pd

from circuiteval.reporting.prose.run_view import scope_of
from circuiteval.reporting.tracking.without_text import without_text
from circuiteval.results import Result

DEFAULT_PROJECT = "circuiteval"
FLAT_KEYS = ("model", "circuit", "protocol", "ablation", "prompts", "seed")
IN_A_TABLE = ("circuit_edges", "circuit_scores")  # of the provenance: too long for a config
BESIDE_VALUE = ("ci_low", "ci_high", "ci_templates_low", "ci_templates_high", "random_mean", "random_sd")
OF_VERDICT = ("threshold", "verdict", "borderline", "informative", "why_uninformative", "random_p", "random_pass_rate")


@dataclass(frozen=True)
class Update:
    """What one step adds to a run."""

    config: dict[str, Any]
    values: dict[str, Any]
    tables: dict[str, tuple[list[str], list[list[Any]]]]  # their columns and rows


class Updates:
    """A growing result as a run's steps, each with only what is new. `text` adds the user's text."""

    def __init__(self, text: bool) -> None:
        self.text = text
        self._config: dict[str, Any] = {}
        self._values: dict[str, Any] = {}
        self._tables: set[str] = set()

    def next(self, result: Result, last: bool = False) -> Update:
        """Return what is new. Claims and the tables about the whole result come last, as a protocol may change them."""
        result = result if self.text else without_text(result)
        config = config_of(result)
        values = summary_of(result) | (conclusions_of(result) if last else {})
        tables = (whole_tables_of(result) if last else {}) | result.tables
        new_tables = {
            f"tables/{key_of(name)}": (list(table.columns), rows_of(table))
            for name, table in tables.items()
            if len(table) and name not in self._tables
        }
        update = Update(_changed(self._config, config), _changed(self._values, values), new_tables)
        self._config = config
        self._values = values
        self._tables = set(tables)
        return update


def given_settings(result: Result) -> dict[str, Any]:
    """Return those of W&B's settings that the job's config sets."""
    given = {"project": result.settings.wandb_project, "entity": result.settings.wandb_entity}
    return {key: value for key, value in given.items() if value}


def default_settings(result: Result, text: bool) -> dict[str, Any]:
    """Return W&B's settings for a new run, where the user has set none."""
    result = result if text else without_text(result)
    return {
        "run_id": secrets.token_hex(5),
        "project": DEFAULT_PROJECT,
        "run_group": result.setup.job.sweep,
        "run_job_type": result.choices.get("protocol"),
        "run_name": name_of(result),
    }


def key_of(name: str) -> str:
    return name.replace(".", "/")


def name_of(result: Result) -> str:
    chosen = [result.choices.get(group) for group in ("protocol", "model", "circuit", "ablation")]
    job = [f"(job {result.folder.name})"] if result.setup.job.sweep and result.folder else []
    return " ".join(filter(None, [*chosen, *job]))


def config_of(result: Result) -> dict[str, Any]:
    """Return a run's config. The choices are flat keys to group by, and `wandb agent` overwrites those it sweeps."""
    flat = {**result.choices, "seed": result.setup.job.seed}
    provenance = {key: value for key, value in result.provenance.items() if key not in IN_A_TABLE}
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
    """Return the tables that belong to no one protocol."""
    caveats = pd.DataFrame([(each.protocol, each.text) for each in result.caveats], columns=["protocol", "caveat"])
    flagged = [(name, str(flag)) for name, info in result.protocols.items() for flag in info.flagged]
    flags = pd.DataFrame(flagged, columns=["protocol", "flag"])
    tables = {"metrics": result.to_frame(), "caveats": caveats, "flags": flags}
    if (circuit := result.setup.circuit) and (graph := circuit.selection.graph).prunes:
        scores = {"score": circuit.scores} if circuit.scores else {}
        tables[f"circuit.{graph.level}"] = pd.DataFrame({graph.noun: list(circuit.selection.members), **scores})
    return tables


def rows_of(table: pd.DataFrame) -> list[list[Any]]:
    """Return a table's rows. A column has one type in W&B, and only None may stand for a missing value."""
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


def _changed(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in now.items() if key not in before or before[key] != value}


def _without_dots(value: Any) -> Any:
    if isinstance(value, dict):
        return {key_of(str(key)): _without_dots(inner) for key, inner in value.items()}
    return value
