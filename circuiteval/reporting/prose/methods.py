"""The methods, in prose: every choice behind a result's numbers, from what the result itself records."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from circuiteval.core import listed
from circuiteval.reporting.prose import methods_setup, methods_statistics
from circuiteval.reporting.prose.methods_setup import Sentences
from circuiteval.reporting.prose.protocol_prose import rule_of, settings_in_words
from circuiteval.reporting.prose.sweep_view import conditions
from circuiteval.results import Result
from circuiteval.results.sweep import Setting, Sweep

# The sections of the first and the last paragraph. Between the two, each protocol has a paragraph.
OPENING = (
    methods_setup.model,
    methods_setup.circuit,
    methods_setup.prompts,
    methods_setup.ablation,
    methods_setup.measure,
)
CLOSING = (
    methods_statistics.intervals,
    methods_statistics.rules,
    methods_statistics.baselines,
    methods_statistics.software,
)

Section = Callable[[Result], Sentences] | str  # one of the above, or a protocol's id


def methods_of(result: Result) -> str:
    return "\n\n".join(run_paragraphs(result))


def methods_of_sweep(sweep: Sweep) -> str:
    return "\n\n".join(sweep_paragraphs(sweep))


def run_paragraphs(result: Result) -> list[str]:
    return _in_paragraphs((section, text) for section, _, text in _sentences(result))


def sweep_paragraphs(sweep: Sweep) -> list[str]:
    """Say once what the jobs share. Any other sentence names the settings that it is true of."""
    by_topic: dict[tuple[Section, str], dict[str, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    for result in sweep.results:
        for section, topic, text in _sentences(result):
            by_topic[section, topic][text].append(sweep.setting(result))
    if not by_topic:
        return []
    described = [sweep.setting(result) for result in sweep.results if _finished(result)]
    values = [listed(list(dict.fromkeys(along))) for along in zip(*sweep.settings, strict=True)]
    varied = [f"{_axis(axis)} ({each})" for axis, each in zip(sweep.axes, values, strict=True)]
    sentences: list[tuple[Section, str]] = [(OPENING[0], f"We varied {listed(varied)}.")] if varied else []
    for (section, _), texts in by_topic.items():
        sentences += [(section, _restricted(text, conditions(sweep, at, described))) for text, at in texts.items()]
    return _in_paragraphs(sentences)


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


def _in_paragraphs(sentences: Iterable[tuple[Section, str]]) -> list[str]:
    by_section = defaultdict(list)
    for section, text in sentences:
        by_section[section].append(text)
    protocols = [(section,) for section in by_section if isinstance(section, str)]
    paragraphs: list[Sequence[Section]] = [OPENING, *protocols, CLOSING]
    texts = (" ".join(text for section in sections for text in by_section[section]) for sections in paragraphs)
    return list(filter(None, texts))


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
