"""A result as W&B sees it by default. It is built anew from numbers, and the texts that circuiteval itself ships."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Any

import pandas as pd

from circuiteval import catalogue
from circuiteval.circuits import GRAPHS, UNIVERSES
from circuiteval.circuits.sites import site_kinds
from circuiteval.config import RunConfig, key_kind
from circuiteval.core import DATA, counted, digest, value_at
from circuiteval.core.paths import PACKAGE
from circuiteval.core.schema import Kind, Schema, type_parts
from circuiteval.prompts import END, LEVELS
from circuiteval.protocols.framework.registry import protocols
from circuiteval.results import Caveat, Claim, Flag, Metric, ProtocolInfo, Result
from circuiteval.results.record import Pattern
from circuiteval.results.setup import CircuitSetup, JobSetup, Setup
from circuiteval.results.sweep import Sweep
from circuiteval.results.tables import column_types

WITHHELD = "withheld"
# What the code itself writes into a config, into the cells of tables and around the names of users' metrics.
LABELS = (
    *("", "cpu", "cuda", "mps", "loaded", "_target_", "code_hash", "custom", "CUSTOM", "normalized"),
    *("full", "empty", "circuit-only", "knockout", "restored", "ranking", "held_out", "epistemic", "control"),
    *("lead_in", "appended", "mlp", "attention", "residual", "paraphrase", "in_context", "neighbour"),
    *("answered", "hedged", "avoided", "unreached"),
)
# In the source: a string without spaces, such as a metric's id; and a keyword or a field, which may name a column.
NAME_IN_CODE = re.compile(r'"([\w.{}-]+)"|(\w+)=|^    (\w+): ', re.MULTILINE)
WHY = "The reason is in report.html."
# The only columns of text that a table keeps. They name a component or a case, and never hold a prompt's words.
LABEL_COLUMNS = (
    *("node", "edge", "source", "destination", "role", "site", "kind", "run", "status"),
    *("task", "topic", "prompts", "difficulty", "corruption", "padding", "series", "circuit"),
)
WEIGHTS = "edit.vectors"  # numbers, but whoever applies them can read the edited fact off the model
PROMPT_HASHES = ("hash", "excluded_hash", "fitted_hash", "ablation_hash")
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
        caveats=[Caveat(protocol, _see_page(n, "caveat")) for protocol, n in caveats.items()],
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
    """Return a sweep without text or tables. The withheld values are numbered, so that their jobs stay apart."""
    results = [without_text(replace(result, tables={})) for result in sweep]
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
    return Setup(
        job=_job(setup.job, config),
        model=setup.model and _part(setup.model, "revision", "edit"),
        circuit=setup.circuit and _circuit(setup.circuit),
        prompts=setup.prompts and _part(setup.prompts, *PROMPT_HASHES, "reference"),
        engine=setup.engine and _part(setup.engine, "device"),
    )


def _part(part: Any, *generated: str, **public: Any) -> Any:
    """Return a part of the set-up without text. `generated` fields hold no word of the user's, and stay."""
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
        flagged=[Flag(_see_page(len(info.flagged), "flag"))] if info.flagged else [],
        key=info.key,
        error=info.error and WHY,
        universe=info.universe,
    )


def _table(name: str, table: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """Return a table's name, and its numbers and labels."""
    protocol = name.partition(".")[0]
    columns = {}
    for column, kind in column_types(table).items():
        cells = table[column]
        if kind != "text":
            columns[column if column == "row" else public_name(column, protocol)] = cells
        elif column in LABEL_COLUMNS:
            columns[column] = cells.map({each: public_name(str(each)) for each in cells.dropna().unique()})
    return public_name(name, protocol), pd.DataFrame(columns)


def _see_page(n: int, noun: str) -> str:
    return f"See report.html for {counted(n, noun)}."


def public_name(name: str, protocol: str | None = None) -> str:
    """Return a name with a digest in place of each dotted part that isn't, as a whole, circuiteval's own.

    A built-in `protocol` composes the names of its metrics, tables and columns, so there the code's words suffice.
    """
    if _is_own(name):
        return name
    words = _words_in_code() if protocol in protocols() else frozenset()
    return ".".join(
        part if _is_own(part) or words >= set(re.split("[_-]", part)) else f"own_{digest(part.lower())[:6]}"
        for part in name.split(".")
    )


def public_id(metric_id: str, protocol: str) -> str:
    """Return a metric's id with a digest in place of whatever the user named."""
    fixed = protocols()[protocol].fixed_id_parts if protocol in protocols() else None
    if fixed is None:
        return public_name(metric_id, protocol)
    # What is left beside a fixed part is the user's name, such as a topic, or nothing.
    is_own = any(_is_own(metric_id.partition(".")[2].removesuffix(part)) for part in fixed)
    return metric_id if is_own else public_name(metric_id)


def public_value(key: str, value: Any) -> Any:
    """Return a setting's value if it is a number or one that circuiteval offers, and else `WITHHELD`."""
    if value is not None and key_kind(key) in (Kind.TEXT, Kind.ROWS):
        # An answer is the user's even where it is a number, or one of our words.
        return value if isinstance(value, str) and (key.rpartition(".")[2], value) in _defaults() else WITHHELD
    if isinstance(value, list):
        return [WITHHELD if isinstance(each, list) else public_value(key, each) for each in value]
    is_public = _is_own(value) if isinstance(value, str) else isinstance(value, int | float | None)
    return value if is_public else WITHHELD


def _is_own(text: str) -> bool:
    return text in _own_texts() or all(map(_is_component, text.split("->", 1)))


@cache
def _is_component(text: str) -> bool:
    """Return whether the text names a node, or one end of an edge."""
    node = text[:-2] if text.endswith((".q", ".k", ".v")) else text
    return text in ("input", "logits") or any(kind.parse(node) for kind in site_kinds())


@cache
def _defaults() -> frozenset[tuple[str, str]]:
    """Return each text in conf/'s options, with the name of its setting."""
    return frozenset(
        (key, text)
        for group in catalogue.GROUPS
        for name in catalogue.options(group)
        for key, value in catalogue.option(group, name).items()
        for text in (value if isinstance(value, list) else [value])
        if isinstance(text, str)
    )


@cache
def _words_in_code() -> frozenset[str]:
    source = "".join(file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py"))
    return frozenset(word for name in NAME_IN_CODE.findall(source) for word in re.split(r"[_.{}-]", "".join(name)))


@cache
def _own_texts() -> frozenset[str]:
    """Return the names and values in the settings' schemas, conf/ and the built-in data."""
    texts = {*LABELS, *LEVELS, END, *GRAPHS, *UNIVERSES, *(text for _, text in _defaults())}
    texts.update(_names_and_choices(RunConfig), *(_names_and_choices(spec.settings) for spec in protocols().values()))
    for group in catalogue.GROUPS:
        texts.update(text for name in catalogue.options(group) for text in (name, *catalogue.option(group, name)))
    for circuit in map(catalogue.circuit, catalogue.circuit_names()):
        texts.update(circuit.members_by_role, *(member.at for member in circuit.members))
    for task in map(catalogue.task, catalogue.task_names()):
        texts.update(text for each in task.counterfactuals for text in (each.name, each.description))
    topics = (DATA / "evals" / "topics.jsonl").read_text(encoding="utf-8").splitlines()
    return frozenset(texts | {json.loads(line)["topic"] for line in topics})


def _names_and_choices(schema: type[Schema]) -> Iterator[str]:
    for name in schema.model_fields:
        yield name
        for part in type_parts(schema, name):
            if isinstance(part, str):
                yield part
            elif isinstance(part, type) and issubclass(part, Schema):
                yield from _names_and_choices(part)
