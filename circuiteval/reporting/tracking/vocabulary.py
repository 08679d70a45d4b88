"""The names and values that circuiteval itself ships. No other text goes to W&B unasked.

They come from the schemas of the settings, the protocols' specs, conf/ and the built-in data.
"""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from circuiteval import catalogue
from circuiteval.circuits import GRAPHS, UNIVERSES
from circuiteval.circuits.sites import site_kinds
from circuiteval.config import RunConfig, key_kind
from circuiteval.core import DATA, digest
from circuiteval.core.schema import Kind, Schema, type_parts
from circuiteval.prompts import END, LEVELS
from circuiteval.protocols.framework.registry import protocols

WITHHELD = "withheld"
# What the code itself writes into a config, into the cells of tables and around the names of users' metrics.
LABELS = (
    *("", "cpu", "cuda", "mps", "loaded", "_target_", "code_hash", "custom", "CUSTOM", "normalized"),
    *("full", "empty", "circuit-only", "knockout", "restored", "ranking", "held_out", "epistemic", "control"),
    *("lead_in", "appended", "mlp", "attention", "residual", "paraphrase", "in_context", "neighbour"),
    *("answered", "hedged", "avoided", "unreached"),
)


def public_name(name: str) -> str:
    """Return a key or a label with a digest in place of each dotted part that isn't circuiteval's own."""
    if _is_own(name):
        return name
    return ".".join(part if _is_own(part) else f"own_{digest(part.lower())[:6]}" for part in name.split("."))


def public_id(metric_id: str, protocol: str) -> str:
    """Return a metric's id with a digest in place of whatever the user named."""
    if protocol not in protocols():
        return public_name(metric_id)
    fixed = protocols()[protocol].fixed_id_parts
    if fixed is None or any(_is_own(metric_id.partition(".")[2].removesuffix(part)) for part in fixed):
        return metric_id
    return public_name(metric_id)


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
def _own_texts() -> frozenset[str]:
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
