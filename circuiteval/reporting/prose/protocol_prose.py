"""A protocol's gates and settings, as sentences for the methods.

The words come from the protocol's spec. Whatever has none there, as in a user's own protocol, is told by its name.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from string import Formatter
from typing import Any

from circuiteval.core import listed, quoted
from circuiteval.protocols import SettingsWords
from circuiteval.protocols.framework.registry import protocols
from circuiteval.results import Metric

LONGEST_LIST = 12


def rule_of(metrics: Sequence[Metric]) -> str:
    """Say when these metrics pass, as in `faithfulness is at least 0.8 and damage is at least 0.8`."""
    return listed([f"{_noun(metric)} is {_passing_values(metric)}" for metric in metrics])


def settings_in_words(protocol: str, settings: Mapping[str, Any], judged: Sequence[Metric], level: str | None) -> str:
    """Return the sentences that tell a protocol's settings.

    `judged` are its metrics that have a threshold, which `rule_of` tells, and `level` is that of the circuit's graph.
    """
    bounds = [bound for metric in judged if metric.passes_at for bound in metric.passes_at.bounds]
    of_gates = {"threshold", *(metric.id.partition(".")[2] for metric in judged)}
    told = {"name", "description", "code_hash", *(key for key in of_gates if settings.get(key) in bounds)}
    untold = {key: value for key, value in settings.items() if value is not None and key not in told}
    spec = protocols().get(protocol)
    sentences = list(_tell(spec.at_level(level).settings_words, untold)) if spec else []
    if others := [f"{key.replace('_', ' ')} to {_value(value)}" for key, value in untold.items()]:
        sentences.append(f"We set its {listed(others)}.")
    return " ".join(sentences)


def _tell(words: SettingsWords, untold: dict[str, Any]) -> Iterator[str]:
    """Yield the sentences that apply, and take each setting that they cover out of `untold`."""
    for key in [*words.told, *words.unused(untold)]:
        untold.pop(key, None)
    yield from (sentence for key, sentence in words.if_true.items() if untold.pop(key, False))
    for sentence in words.sentences:
        parts = list(Formatter().parse(sentence))
        if all(key in untold for _, key, _, _ in parts if key):
            yield "".join(
                text + (_setting(untold.pop(key), style, words.choices.get(key)) if key else "")
                for text, key, style, _ in parts
            )


def _noun(metric: Metric) -> str:
    spec = protocols().get(metric.protocol)
    declared = spec.nouns.get(metric.id) if spec else None
    return declared or (metric.id.partition(".")[2] or metric.id).replace("_", " ")


def _passing_values(metric: Metric) -> str:
    assert metric.passes_at is not None
    bounds = [f"{bound:.12g}" for bound in metric.passes_at.bounds]
    if len(bounds) == 2:
        return f"between {listed(bounds)}"
    return f"at {'most' if metric.passes_at.low is None else 'least'} {bounds[0]}"


def _setting(value: Any, style: str | None, choices: Mapping[str, str] | None) -> str:
    # A setting that names files may hold the rows themselves instead.
    paths = [value] if isinstance(value, str) else value
    if style == "file" and isinstance(paths, list) and all(isinstance(path, str) for path in paths):
        return listed([PurePath(path).name for path in paths])
    if style == "percent":
        return f"{100 * value:g}%"
    return choices[value] if choices else _value(value)


def _value(value: Any) -> str:
    is_rows = isinstance(value, list) and any(isinstance(entry, dict) for entry in value)
    if is_rows or (isinstance(value, list | dict) and len(value) > LONGEST_LIST):
        return f"{len(value)} entries that are stored with the result"
    if isinstance(value, dict):
        return listed([f"{_value(inner)} for {key}" for key, inner in value.items()]) or "nothing"
    if isinstance(value, list):
        return listed([_value(each) for each in value]) or "nothing"
    if isinstance(value, str):
        return quoted(value)
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()
