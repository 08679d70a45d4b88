"""The methods, in prose: every choice behind a result's numbers, from what the result itself records."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from circuiteval.core import listed
from circuiteval.reporting.prose.methods_sections import CLOSING, OPENING, Sentences
from circuiteval.reporting.prose.protocol_prose import rule_of, settings_in_words
from circuiteval.reporting.prose.sweep_view import conditions
from circuiteval.results import Result
from circuiteval.results.sweep import Setting, Sweep

Section = Callable[[Result], Sentences] | str  # one of OPENING or CLOSING, or a protocol's id


def methods_of(source: Result | Sweep) -> str:
    return "\n\n".join(paragraphs_of(source))


def paragraphs_of(source: Result | Sweep) -> list[str]:
    """Return the paragraphs. What a sweep's jobs share is said once, and any other sentence names its settings."""
    sweep = source if isinstance(source, Sweep) else Sweep([source])
    by_topic: dict[tuple[Section, str], dict[str, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    for result in sweep.results:
        for section, topic, text in _sentences(result):
            by_topic[section, topic][text].append(sweep.setting(result))
    if not by_topic:
        return []
    described = [sweep.setting(result) for result in sweep.results if _finished(result)]
    values = [listed(list(dict.fromkeys(along))) for along in zip(*sweep.settings, strict=True)]
    varied = [f"{_axis(axis)} ({each})" for axis, each in zip(sweep.axes, values, strict=True)]
    by_section: dict[Section, list[str]] = defaultdict(list)
    by_section[OPENING[0]] += [f"We varied {listed(varied)}."] if varied else []
    for (section, _), texts in by_topic.items():
        by_section[section] += [_restricted(text, conditions(sweep, at, described)) for text, at in texts.items()]
    protocols = [(section,) for section in by_section if isinstance(section, str)]
    paragraphs: list[Sequence[Section]] = [OPENING, *protocols, CLOSING]
    return [" ".join(text for section in sections for text in by_section[section]) for sections in paragraphs]


def _finished(result: Result) -> list[str]:
    return [name for name in result.verdicts if not result.protocols[name].error]


def _sentences(result: Result) -> Iterator[tuple[Section, str, str]]:
    """Yield each sentence after its section and its topic, or nothing if no protocol finished."""
    if finished := _finished(result):
        for section in (*OPENING, *CLOSING):
            yield from ((section, topic, text) for topic, text in section(result))
        for name in finished:
            yield from ((name, topic, text) for topic, text in _protocol(result, name))


def _protocol(result: Result, name: str) -> Sentences:
    info = result.protocols[name]
    yield "method", info.method or f"We ran {info.title}."
    judged = [metric for metric in result.metrics if metric.protocol == name and metric.passes_at]
    level = result.setup.circuit.selection.graph.level if result.setup.circuit else None
    if settings := settings_in_words(name, info.settings, judged, level):
        yield "settings", settings
    if gates := [metric for metric in judged if metric.is_gate]:
        yield "gates", f"This test ({info.label}) passes if {rule_of(gates)}."
    if companions := [metric for metric in judged if metric.companion_of]:
        yield "companions", f"Apart from its verdict, we asked whether {rule_of(companions)}."
    yield from (("notes", sentence) for sentence in result.methods_sentences(name))


def _axis(key: str) -> str:
    return f"the {re.sub('[._]', ' ', key)}"


def _restricted(sentence: str, cases: Sequence[Mapping[str, Sequence[str]]]) -> str:
    """Begin a sentence with the settings under which it holds, as in `Where the seed was 0, ...`."""
    if not cases:
        return sentence
    only = [listed([f"{_axis(axis)} was {' or '.join(values)}" for axis, values in case.items()]) for case in cases]
    first, space, rest = sentence.partition(" ")
    is_name = any(letter.isupper() or letter.isdigit() for letter in first[1:])
    return f"Where {', or '.join(only)}, {first if is_name else first.lower()}{space}{rest}"
