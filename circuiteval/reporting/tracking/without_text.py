"""A result as W&B sees it by default. It is built anew from what is known to be circuiteval's own."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from circuiteval import catalogue
from circuiteval.core import counted, value_at
from circuiteval.reporting.tracking.vocabulary import is_own_value, public_name
from circuiteval.results import Caveat, Claim, Flag, Metric, ProtocolInfo, Result
from circuiteval.results.record import Pattern
from circuiteval.results.sweep import Sweep
from circuiteval.results.tables import column_types

WITHHELD = "withheld"
WHY = "The reason is in report.html."
# Of the provenance, beside the hashes: what circuiteval makes without any word of the user's.
GENERATED = ("created", "sweep", "versions", "device", "revision", "edit", "reference")
# The only columns of text that a table keeps. They name a component or a case, and never hold a prompt's words.
LABELS = (
    *("node", "edge", "source", "destination", "role", "site", "kind", "run", "status"),
    *("task", "topic", "prompts", "difficulty", "corruption", "padding", "series"),
)
WEIGHTS = "edit.vectors"  # numbers, but whoever applies them can read the edited fact off the model


def without_text(result: Result) -> Result:
    """Keeps the numbers, verdicts and settings. Caveats and flags are counted."""
    config = {
        key: _settings(value) if isinstance(value, Mapping) else _value(value) for key, value in result.config.items()
    }
    if config and result.status == "invalid" and not result.protocols:
        config["protocol"] = {}  # These may never have been checked, so a number among them may be an answer.
    caveats = Counter(caveat.protocol and public_name(caveat.protocol) for caveat in result.caveats)
    return Result(
        status=result.status,
        error=result.error and WHY,
        choices={group: name and public_name(name) for group, name in result.choices.items()},
        verdicts={public_name(name): verdict for name, verdict in result.verdicts.items()},
        metrics=[_metric(metric) for metric in result.metrics],
        caveats=[Caveat(protocol, _pointer(n, "caveat")) for protocol, n in caveats.items()],
        patterns=[Pattern(each.name, each.outcome, each.rule, {}) for each in result.patterns],
        protocols={public_name(name): _protocol(name, info) for name, info in result.protocols.items()},
        config=config,
        provenance=_provenance(result, config),
        tables={public_name(name): _table(table) for name, table in result.tables.items() if name != WEIGHTS},
        # Its name is shown as the job's number, and Hydra can name it after the overrides.
        folder=result.folder if result.folder and result.folder.name.isdecimal() else None,
        universe=result.universe,
        claims=[
            Claim(each.name, each.statement, each.outcome, [], [], on_these_templates=each.on_these_templates)
            for each in result.claims
        ],
    )


def sweep_without_text(sweep: Sweep) -> Sweep:
    """Numbers the swept values that are withheld, so that their jobs stay apart."""
    results = [without_text(result) for result in sweep]
    for axis in sweep.axes:
        numbers: dict[str, int] = {}
        for whole, result in zip(sweep, results, strict=True):
            overrides = result.provenance["overrides"]
            if WITHHELD in overrides.get(public_name(axis), ""):
                number = numbers.setdefault(whole.provenance["overrides"][axis], len(numbers) + 1)
                overrides[public_name(axis)] = f"{WITHHELD} {number}"
    return Sweep(results)


def _metric(metric: Metric) -> Metric:
    figures = ("value", "ci", "ci_method", "ci_templates", "n", "passes_at", "baseline", "second_baseline")
    judged = ("threshold", "verdict", "borderline", "informative")
    return replace(
        Metric(public_name(metric.id), **{name: getattr(metric, name) for name in (*figures, *judged)}),
        protocol=public_name(metric.protocol),
        companion_of=metric.companion_of and public_name(metric.companion_of),
        note=WHY if metric.value is None else None,
        why_uninformative=metric.why_uninformative and WHY,
    )


def _protocol(name: str, info: ProtocolInfo) -> ProtocolInfo:
    return ProtocolInfo(
        info.label if name in catalogue.options("protocol") else public_name(name),
        counted=info.counted,
        strict=info.strict,
        flagged=[Flag(_pointer(len(info.flagged), "flag"))] if info.flagged else [],
        error=info.error and WHY,
        universe=info.universe,
    )


def _provenance(result: Result, config: Mapping[str, Any]) -> dict[str, Any]:
    made = {
        key: value if key in GENERATED or key.endswith("_hash") else _value(value)
        for key, value in result.provenance.items()
    }
    for key in {"circuit_nodes", "circuit_roles"} & made.keys():
        made[key] = {public_name(name): _value(each) for name, each in result.provenance[key].items()}
    made["overrides"] = {}
    for key, text in result.provenance.get("overrides", {}).items():
        # What was typed is text even where it is a number, so the value comes from the config.
        value = public_name(text) if key in catalogue.GROUPS else value_at(config, public_name(key))
        made["overrides"][public_name(key)] = WITHHELD if value is ... else str(value)
    # These tell apart two runs that differ only in what is withheld.
    return made | {"protocol_hashes": {public_name(name): info.key for name, info in result.protocols.items()}}


def _settings(section: Mapping[str, Any]) -> dict[str, Any]:
    """A bundle's members have settings too. Any other mapping may be the user's rows."""
    members = [name for name in catalogue.options("protocol") if isinstance(section.get(name), Mapping)]
    return {public_name(key): (_settings if key in members else _value)(value) for key, value in section.items()}


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return [WITHHELD if isinstance(each, list) else _value(each) for each in value]
    is_own = is_own_value(value) if isinstance(value, str) else isinstance(value, int | float | None)
    return value if is_own else WITHHELD


def _table(table: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for name, kind in column_types(table).items():
        if kind != "text":
            columns[public_name(name)] = table[name]
        elif name in LABELS:
            columns[name] = table[name].map({each: public_name(str(each)) for each in table[name].dropna().unique()})
    return pd.DataFrame(columns)


def _pointer(n: int, noun: str) -> str:
    return f"See report.html for {counted(n, noun)}."
