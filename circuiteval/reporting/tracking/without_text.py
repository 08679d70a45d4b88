"""A result as W&B sees it by default. It is built anew from what is known to be circuiteval's own."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import pandas as pd

from circuiteval import catalogue
from circuiteval.core import counted, value_at
from circuiteval.protocols.framework.registry import protocols
from circuiteval.reporting.tracking.vocabulary import WITHHELD, public_id, public_name, public_value
from circuiteval.results import Caveat, Claim, Flag, Metric, ProtocolInfo, Result
from circuiteval.results.conclusions import Pattern
from circuiteval.results.setup import CircuitSetup, JobSetup, Setup
from circuiteval.results.sweep import Sweep
from circuiteval.results.tables import column_types

WHY = "The reason is in report.html."
# The only columns of text that a table keeps. They name a component or a case, and never hold a prompt's words.
LABEL_COLUMNS = (
    *("node", "edge", "source", "destination", "role", "site", "kind", "run", "status"),
    *("task", "topic", "prompts", "difficulty", "corruption", "padding", "series"),
)
WEIGHTS = "edit.vectors"  # numbers, but whoever applies them can read the edited fact off the model
OF_METRIC = (
    *("value", "ci", "ci_method", "ci_templates", "n", "baselines"),
    *("passes_at", "verdict", "borderline", "informative"),
)


def without_text(result: Result) -> Result:
    """Return a result's numbers, verdicts and settings. Its caveats and flags are only counted."""
    config = _settings(result.config, "")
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
        setup=_setup(result.setup, config),
        tables=dict(_table(name, table) for name, table in result.tables.items() if name != WEIGHTS),
        # Its name is shown as the job's number, and Hydra can name it after the overrides.
        folder=result.folder if result.folder and result.folder.name.isdecimal() else None,
        claims=[
            Claim(each.name, each.statement, each.outcome, [], [], on_these_templates=each.on_these_templates)
            for each in result.claims
        ],
    )


def sweep_without_text(sweep: Sweep) -> Sweep:
    """Return a sweep without text, in which the withheld values are numbered so that their jobs stay apart."""
    results = [without_text(result) for result in sweep]
    for axis in sweep.axes:
        numbers: dict[str, int] = {}
        for whole, result in zip(sweep, results, strict=True):
            overrides = result.setup.job.overrides
            if WITHHELD in overrides.get(public_name(axis), ""):
                number = numbers.setdefault(whole.setup.job.overrides[axis], len(numbers) + 1)
                overrides[public_name(axis)] = f"{WITHHELD} {number}"
    return Sweep(results)


def _settings(section: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return a part of the config. Only its sections and a bundle's members are opened: a mapping may be rows."""
    members = catalogue.options("protocol") if prefix == "protocol." else ()
    return {
        public_name(key): _settings(value, f"{prefix}{key}.")
        if isinstance(value, Mapping) and (not prefix or key in members)
        else public_value(prefix + key, value)
        for key, value in section.items()
    }


def _setup(setup: Setup, config: Mapping[str, Any]) -> Setup:
    hashes = ("hash", "excluded_hash", "fitted_hash", "ablation_hash")
    return Setup(
        job=_job(setup.job, config),
        model=setup.model and _part(setup.model, "revision", "edit"),
        circuit=setup.circuit and _circuit(setup.circuit),
        prompts=setup.prompts and _part(setup.prompts, *hashes, "reference"),
        engine=setup.engine and _part(setup.engine, "device"),
    )


def _part(part: Any, *generated: str, **public: Any) -> Any:
    """Return a part of the set-up with each field looked up, apart from those that hold no word of the user's."""
    others = [each.name for each in fields(part) if each.name not in (*generated, *public)]
    return replace(part, **public, **{name: public_value(name, getattr(part, name)) for name in others})


def _job(job: JobSetup, config: Mapping[str, Any]) -> JobSetup:
    overrides = {}
    for key, text in job.overrides.items():
        # What was typed is text even where it is a number, so the value comes from the config.
        value = public_name(text) if key in catalogue.GROUPS else value_at(config, public_name(key))
        overrides[public_name(key)] = WITHHELD if value is ... else str(value)
    return _part(job, "sweep", "created", "versions", overrides=overrides)


def _circuit(circuit: CircuitSetup) -> CircuitSetup:
    positions = tuple((member, tuple(map(public_name, names))) for member, names in circuit.selection.at)
    roles = {public_name(role): public_value("roles", members) for role, members in circuit.roles.items()}
    return _part(circuit, "hash", selection=replace(circuit.selection, at=positions), roles=roles)


def _metric(metric: Metric) -> Metric:
    return Metric(
        public_id(metric.id, metric.protocol),
        **{name: getattr(metric, name) for name in OF_METRIC},
        protocol=public_name(metric.protocol),
        companion_of=metric.companion_of and public_id(metric.companion_of, metric.protocol),
        note=WHY if metric.value is None else None,
        why_uninformative=metric.why_uninformative and WHY,
    )


def _protocol(name: str, info: ProtocolInfo) -> ProtocolInfo:
    return ProtocolInfo(
        info.label if name in protocols() else public_name(name),
        counted=info.counted,
        strict=info.strict,
        flagged=[Flag(_pointer(len(info.flagged), "flag"))] if info.flagged else [],
        key=info.key,
        error=info.error and WHY,
        universe=info.universe,
    )


def _table(name: str, table: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """Return a table's name, and its numbers and labels. A user's own protocol names its columns too."""
    is_built_in = name.partition(".")[0] in protocols()
    columns = {}
    for column, kind in column_types(table).items():
        cells = table[column]
        if kind != "text":
            columns[column if is_built_in or column == "row" else public_name(column)] = cells
        elif column in LABEL_COLUMNS:
            columns[column] = cells.map({each: public_name(str(each)) for each in cells.dropna().unique()})
    return name if is_built_in else public_name(name), pd.DataFrame(columns)


def _pointer(n: int, noun: str) -> str:
    return f"See report.html for {counted(n, noun)}."
