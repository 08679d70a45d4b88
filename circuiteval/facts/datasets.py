"""Reading facts, questions and phrase lists from a file, or from rows that were given in Python."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from circuiteval.core import DATA, InputError, located, note, note_set_aside, row_list
from circuiteval.core.schema import UserRows
from circuiteval.facts.layouts import FACTS, PHRASES, QUESTIONS, TOPICS, keyed
from circuiteval.facts.phrases import Phrases
from circuiteval.facts.records import NEUTRAL, Fact, Question
from circuiteval.facts.repair import repaired
from circuiteval.facts.rows import fact_from, phrase_from, question_from
from circuiteval.files.tables import AS_IT_IS, Table, TableSettings, file_of, read_table

T = TypeVar("T", Fact, Question)


def source_of(given: UserRows | None, built_in: str) -> Any:
    """Return the user's file or rows, or the built-in file of this name if the user gave none."""
    if given is None:
        return DATA / "evals" / built_in
    return Path(given).expanduser() if isinstance(given, str) else given


def read_facts(source: Any, settings: TableSettings = AS_IT_IS) -> list[Fact]:
    facts = _parse_rows(source, repaired(read_table(source, keyed(FACTS, settings), settings)), fact_from)
    by_prompt: dict[str, Fact] = {}
    for fact in facts:
        if (first := by_prompt.setdefault(fact.prompt, fact)).answer != fact.answer:
            with located(file_of(source)):
                raise InputError(f"Row {fact.row} has the prompt of row {first.row}, with another answer. Remove one.")
    return _without_repeats(facts, "facts", lambda fact: fact.prompt)


def read_questions(source: Any, settings: TableSettings = AS_IT_IS) -> list[Question]:
    return _parse_rows(source, read_table(source, keyed(QUESTIONS, settings), settings), question_from)


def read_topics(source: Any, settings: TableSettings = AS_IT_IS) -> list[Question]:
    """Read questions by topic, and require the neutral topic and at least one other."""
    questions = _parse_rows(source, read_table(source, keyed(TOPICS, settings), settings), question_from)
    topics = {each.topic for each in questions}
    with located(file_of(source)):
        if blank := [each.row for each in questions if not each.topic]:
            raise InputError(f"Row {blank[0]}: The topic is blank. Name it.")
        if NEUTRAL not in topics or len(topics) < 2:
            raise InputError(f"There must be questions with the topic {NEUTRAL!r}, and others to compare with them.")
    return _without_repeats(questions, "questions", lambda each: (each.topic, each.text))


def read_phrases(path: Path) -> Phrases:
    return Phrases(_parse_rows(path, read_table(path, PHRASES), phrase_from))


def _parse_rows(source: Any, table: Table, make: Callable[[Mapping[str, Any], int], Any]) -> list[Any]:
    note(*table.notes)
    made = []
    for row, fields in table.rows:
        with located(file_of(source)), located(f"Row {row}"):
            made.append(make(fields, row))
    return made


def _without_repeats(items: Sequence[T], noun: str, key: Callable[[T], Hashable]) -> list[T]:
    first: dict[Hashable, T] = {}
    if repeats := [each for each in items if first.setdefault(key(each), each) is not each]:
        summary = f"Repeated {noun} were left out, so that each counts once"
        example = f"Row {repeats[0].row} repeats row {first[key(repeats[0])].row}."
        note_set_aside(f"{summary}: {row_list([each.row for each in repeats])}. {example}", f"{summary}.")
    return list(first.values())
