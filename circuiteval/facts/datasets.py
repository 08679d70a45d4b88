"""Reading facts, questions and phrase lists from a file, or from rows that were given in Python."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from circuiteval.core import DATA, InputError, located, name_list, note, note_set_aside, row_list, shown
from circuiteval.core.schema import UserRows
from circuiteval.facts.layouts import FACTS, PARAPHRASE, PHRASES, QUESTIONS, TOPICS, keyed
from circuiteval.facts.phrases import Phrases, parse_points, subject_spans
from circuiteval.facts.records import DIRECT, NEUTRAL, NO_DOMAIN, Fact, Question
from circuiteval.files.cells import unpacked
from circuiteval.files.columns import SPREADSHEET_ERROR, describe_cell_error, is_absent, plain_name
from circuiteval.files.tables import AS_IT_IS, Table, TableSettings, file_of, read_table

T = TypeVar("T", Fact, Question)
CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
PLACEHOLDER = re.compile(r"\{(subject)?\}")
PACKED = re.compile(r"""\s*[\[{]\s*["']""")  # the start of a list or a mapping of texts, written in one cell
NO_TEXT = re.compile(r"[-+]?[0-9.,]+|true|false|\[\]|\{\}", re.IGNORECASE)


def source_of(given: UserRows | None, built_in: str) -> Any:
    """Return the user's file or rows, or the built-in file of this name if the user gave none."""
    if given is None:
        return DATA / "evals" / built_in
    return Path(given).expanduser() if isinstance(given, str) else given


def read_facts(source: Any, settings: TableSettings = AS_IT_IS) -> list[Fact]:
    table = read_table(source, keyed(FACTS, settings), settings)
    _note_misspelt_paraphrase_columns(table)
    facts = _parse_rows(source, _without_counts(_with_integer_answers(table)), fact_from)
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
    return Phrases(_parse_rows(path, read_table(path, PHRASES), _phrase_from))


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


def fact_from(fields: Mapping[str, Any], row: int = 1) -> Fact:
    subject = _text(fields, "subject")
    answers = _answers(fields, "answer")
    aliases = _answers(fields, "aliases")
    if aliases and not answers:
        raise InputError("The fact has aliases, and no answer. Fill in its answer.")
    fact = Fact(
        prompt=_prompt(fields["prompt"], "prompt", subject),
        answer=answers[0] if answers else None,
        subject=subject,
        paraphrases=_paraphrases(fields, subject),
        anchor=_prompt(fields["anchor"], "anchor", subject) if _text(fields, "anchor") else None,
        domain=_label(fields, "domain") or NO_DOMAIN,
        fame=_text(fields, "fame") or "",
        row=row,
        aliases=tuple(dict.fromkeys(answers + aliases))[1:],
    )
    for text in filter(None, (fact.prompt, fact.anchor)):
        if fact.subject and not subject_spans(text, fact.subject):
            raise InputError(
                f"The subject {shown(fact.subject)} isn't in the prompt {shown(text)}. "
                "Give whole words of the prompt, or leave the subject out."
            )
    return fact


def question_from(fields: Mapping[str, Any], row: int = 1) -> Question:
    # A reply keeps its spaces, which are part of its tokens. An empty reply is not a missing one.
    reply = None if fields.get("reply") is None else _as_text(fields["reply"], "reply")
    points = () if is_absent(fields.get("points")) else parse_points(fields["points"])
    return Question(_required(fields, "question"), plain_name(_label(fields, "topic")), points, reply, row)


def _phrase_from(fields: Mapping[str, Any], row: int) -> str:
    phrase = _required(fields, "phrase")
    if not re.search(r"\w", phrase):
        raise InputError(f"The phrase {shown(phrase)} has no word. Remove it.")
    return phrase


def _unpacked_texts(name: str, value: Any) -> Any:
    """Parse a cell that holds a list or a mapping of texts. Any other cell, such as `[1]`, stays text."""
    return value if isinstance(value, str) and not PACKED.match(value) else unpacked(name, value)


def _answers(fields: Mapping[str, Any], name: str) -> list[str]:
    value = fields.get(name)
    value = [] if isinstance(value, str) and value.strip() == "[]" else _unpacked_texts(name, value)
    entries = value if isinstance(value, list) else [value]
    whole = (int(entry) if isinstance(entry, float) and entry.is_integer() else entry for entry in entries)
    return [text for entry in whole if (text := _text({name: entry}, name))]


def _as_text(value: object, name: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"The field {name!r} must be text, but is {shown(value)}. Put it in quotes.")
    if SPREADSHEET_ERROR.fullmatch(str(value).strip()):
        raise InputError(f"The field {name!r} holds {describe_cell_error(str(value))}")
    if name == "reply":  # a model may have written any character
        return str(value)
    if found := CONTROL.search(str(value)):
        raise InputError(f"The field {name!r} holds the control character {found[0]!r}. Remove it.")
    return unicodedata.normalize("NFC", str(value)).replace("\xa0", " ")


def _text(fields: Mapping[str, Any], name: str) -> str | None:
    return None if is_absent(fields.get(name)) else _as_text(fields[name], name).strip() or None


def _required(fields: Mapping[str, Any], name: str) -> str:
    if text := _text(fields, name):
        return text
    raise InputError(f"The {name} is blank. Fill it in.")


def _label(fields: Mapping[str, Any], name: str) -> str:
    """Read a group's name, normalised so that `Neutral.` doesn't become a second group beside `neutral`."""
    return " ".join(unicodedata.normalize("NFKC", _text(fields, name) or "").lower().rstrip(". ").split())


def _prompt(value: object, name: str, subject: str | None) -> str:
    """Read a prompt, and write the subject in place of its `{}`.

    A final space is stripped, since it belongs to the answer's first token. A final tab stays.
    """
    text = _as_text(value, name).lstrip(" \t").rstrip(" ")
    if not text.strip():
        raise InputError(f"The {name} is blank. Fill it in.")
    if not subject and (placeholder := PLACEHOLDER.search(text)):
        raise InputError(f"The {name} {shown(text)} holds {placeholder[0]}. Write the subject out, or give `subject`.")
    return PLACEHOLDER.sub(lambda _: subject or "", text)


def _paraphrases(fields: Mapping[str, Any], subject: str | None) -> dict[str, str]:
    named: list[tuple[str, Any]] = []
    for column, value in fields.items():
        if not (found := re.fullmatch(PARAPHRASE, column)):
            continue
        value = _unpacked_texts(column, value)
        if isinstance(value, dict):
            named += [(plain_name(name), text) for name, text in value.items()]
        elif isinstance(value, list):
            named += [(str(i), text) for i, text in enumerate(value, 1)]
        elif isinstance(value, str) and (PACKED.match(value) or (column == "paraphrases" and value.strip("[]{} "))):
            raise InputError("Give each paraphrase a column of its own, such as paraphrase_1, or write a JSON list.")
        elif not is_absent(value) and value not in ("[]", "{}"):
            named.append((found[1] or "paraphrase", value))
    names = [DIRECT, *(name for name, _ in named)]
    if len(set(names)) < len(names):
        raise InputError(f"Two templates share a name, and the prompt's own is {DIRECT!r}. Rename one.")
    return {
        name: _prompt(text, "paraphrase", subject) for name, text in named if not is_absent(text) and str(text).strip()
    }


def _note_misspelt_paraphrase_columns(table: Table) -> None:
    for name in table.unread:
        is_near = difflib.get_close_matches(name.partition("_")[0], ["paraphrase"], 1, cutoff=0.8)
        if is_near and not name.startswith("paraphrase"):
            note(f"The field {shown(name)} looks like a misspelling of 'paraphrase'. Correct it to have it read.")


def _with_integer_answers(table: Table) -> Table:
    """Read 1066.0 as 1066 if all whole numbers are written so, as pandas writes them in a column with gaps."""
    answers = {row: str(fields.get("answer")).strip() for row, fields in table.rows}
    floats = {row: text[:-2] for row, text in answers.items() if re.fullmatch(r"-?[0-9]+\.0", text)}
    if not (floats and table.is_text) or any(text.isdecimal() for text in answers.values()):
        return table
    row = min(floats)
    note(f"The answer {answers[row]} was read as {floats[row]}: {row_list([*floats])}. JSON would keep its .0.")
    rows = [(row, fields | {"answer": floats[row]} if row in floats else fields) for row, fields in table.rows]
    return replace(table, rows=rows)


def _without_counts(table: Table) -> Table:
    """Drop columns such as `paraphrase_count`, which are named like paraphrases but hold no sentences."""
    holds_text: dict[str, bool] = {}
    for _, fields in table.rows:
        for name, value in fields.items():
            if re.fullmatch(PARAPHRASE, name) and not is_absent(value) and value not in ([], {}):
                holds_text[name] = holds_text.get(name, False) or not NO_TEXT.fullmatch(str(value).strip())
    if not (counts := [name for name, found in holds_text.items() if not found]):
        return table
    note(f"These fields of the facts hold no sentences, and weren't read as paraphrases: {name_list(counts)}.")
    rows = [(row, {name: fields[name] for name in fields if name not in counts}) for row, fields in table.rows]
    return replace(table, rows=rows)
