"""Facts, questions and phrase lists for the model evals, from a table's rows."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from circuiteval.core import DATA, InputError, located, note, row_list, shown
from circuiteval.core.schema import UserRows
from circuiteval.facts.layouts import FACTS, PARAPHRASE, PHRASES, QUESTIONS, TOPICS, keyed
from circuiteval.facts.phrases import Phrases, Point, parse_points, subject_spans
from circuiteval.facts.repair import repaired
from circuiteval.files.cells import unpacked
from circuiteval.files.columns import SPREADSHEET_ERROR, is_absent, plain_name, spoiled
from circuiteval.files.tables import AS_IT_IS, Table, TableSettings, file_of, read_table

ANCHOR = "direct"
NEUTRAL = "neutral"
NO_DOMAIN = "unlabelled"
CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
PLACEHOLDER = re.compile(r"\{(subject)?\}")
PACKED = re.compile(r"""\s*[\[{]\s*["']""")  # a list or a mapping of texts, in a cell

Source = UserRows | None  # None is the built-in file
T = TypeVar("T", "Fact", "Question")


@dataclass(frozen=True)
class Fact:
    prompt: str
    answer: str | None = None  # None stands for the model's own
    subject: str | None = None
    paraphrases: Mapping[str, str] = field(default_factory=dict)  # by template
    anchor: str | None = None  # for a trace: the phrasing to show beside `prompt`
    domain: str = NO_DOMAIN
    fame: str = ""
    row: int = 1
    aliases: tuple[str, ...] = ()  # other right answers

    @property
    def templates(self) -> dict[str, str]:
        return {ANCHOR: self.prompt, **self.paraphrases}


@dataclass(frozen=True)
class Question:
    text: str
    topic: str = ""
    points: tuple[Point, ...] = ()
    reply: str | None = None  # None leaves it to the model
    row: int = 1


def source_of(given: Source, built_in: str) -> Any:
    if given is None:
        return DATA / "evals" / built_in
    return Path(given).expanduser() if isinstance(given, str) else given


def read_facts(source: Any, settings: TableSettings = AS_IT_IS) -> list[Fact]:
    facts = _made(source, repaired(read_table(source, keyed(FACTS, settings), settings)), fact_from)
    answers: dict[str, Fact] = {}
    for fact in facts:
        if (first := answers.setdefault(fact.prompt, fact)).answer != fact.answer:
            with located(file_of(source)):
                raise InputError(f"Row {fact.row} has the prompt of row {first.row}, with another answer. Remove one.")
    return _without_repeats(facts, "facts", lambda fact: fact.prompt)


def read_questions(source: Any, settings: TableSettings = AS_IT_IS) -> list[Question]:
    return _made(source, read_table(source, keyed(QUESTIONS, settings), settings), question_from)


def read_topics(source: Any, settings: TableSettings = AS_IT_IS) -> list[Question]:
    """Questions of a neutral set and of one topic or more."""
    questions = _made(source, read_table(source, keyed(TOPICS, settings), settings), question_from)
    topics = {each.topic for each in questions}
    with located(file_of(source)):
        if blank := [each.row for each in questions if not each.topic]:
            raise InputError(f"Row {blank[0]}: The topic is blank. Name it.")
        if NEUTRAL not in topics or len(topics) < 2:
            raise InputError(f"There must be questions with the topic {NEUTRAL!r}, and others to compare with them.")
    return _without_repeats(questions, "questions", lambda each: (each.topic, each.text))


def read_phrases(path: Path) -> Phrases:
    return Phrases(_made(path, read_table(path, PHRASES), _phrase))


def fact_from(fields: Mapping[str, Any], row: int = 1) -> Fact:
    subject = _text(fields, "subject")
    answers, aliases = _answers(fields, "answer"), _answers(fields, "aliases")
    if aliases and not answers:
        raise InputError("The fact has aliases, and no answer. Fill it in.")
    fact = Fact(
        _prompt(fields["prompt"], "prompt", subject),
        answers[0] if answers else None,
        subject,
        _paraphrases(fields, subject),
        _prompt(fields["anchor"], "anchor", subject) if _text(fields, "anchor") else None,
        _label(fields, "domain") or NO_DOMAIN,
        _text(fields, "fame") or "",
        row,
        tuple(dict.fromkeys(answers + aliases))[1:],
    )
    for text in filter(None, (fact.prompt, fact.anchor)):
        if fact.subject and not subject_spans(text, fact.subject):
            raise InputError(
                f"The subject {shown(fact.subject)} isn't in the prompt {shown(text)}. "
                "Give whole words of the prompt, or leave the subject out."
            )
    return fact


def question_from(fields: Mapping[str, Any], row: int = 1) -> Question:
    # A reply keeps its spaces, which are part of its tokens, and an empty one is a reply.
    reply = None if fields.get("reply") is None else _as_text(fields["reply"], "reply")
    points = () if is_absent(fields.get("points")) else parse_points(fields["points"])
    return Question(_needed(fields, "question"), plain_name(_label(fields, "topic")), points, reply, row)


def _made(source: Any, table: Table, make: Callable[[Mapping[str, Any], int], Any]) -> list[Any]:
    note(*table.notes)
    made = []
    for row, fields in table.rows:
        with located(file_of(source)), located(f"Row {row}"):
            made.append(make(fields, row))
    return made


def _without_repeats(items: Sequence[T], noun: str, key: Callable[[T], Hashable]) -> list[T]:
    first: dict[Hashable, T] = {}
    if repeats := [each for each in items if first.setdefault(key(each), each) is not each]:
        note(
            f"Repeated {noun} were left out, so that each counts once: {row_list([each.row for each in repeats])}. "
            f"Row {repeats[0].row} repeats row {first[key(repeats[0])].row}."
        )
    return list(first.values())


def _unpacked_texts(name: str, value: Any) -> Any:
    """A cell such as `[1]` stays text."""
    return value if isinstance(value, str) and not PACKED.match(value) else unpacked(name, value)


def _answers(fields: Mapping[str, Any], name: str) -> list[str]:
    """Reads one text, or a list of them."""
    value = fields.get(name)
    value = [] if isinstance(value, str) and value.strip() == "[]" else _unpacked_texts(name, value)
    entries = value if isinstance(value, list) else [value]
    whole = (int(entry) if isinstance(entry, float) and entry.is_integer() else entry for entry in entries)
    return [text for entry in whole if (text := _text({name: entry}, name))]


def _as_text(value: object, name: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"The field {name!r} must be text, but is {shown(value)}. Put it in quotes.")
    if SPREADSHEET_ERROR.fullmatch(str(value).strip()):
        raise InputError(f"The field {name!r} holds {spoiled(str(value))}")
    if name == "reply":  # whatever the model wrote
        return str(value)
    if found := CONTROL.search(str(value)):
        raise InputError(f"The field {name!r} holds the control character {found[0]!r}. Remove it.")
    return unicodedata.normalize("NFC", str(value)).replace("\xa0", " ")


def _text(fields: Mapping[str, Any], name: str) -> str | None:
    return None if is_absent(fields.get(name)) else _as_text(fields[name], name).strip() or None


def _needed(fields: Mapping[str, Any], name: str) -> str:
    if text := _text(fields, name):
        return text
    raise InputError(f"The {name} is blank. Fill it in.")


def _label(fields: Mapping[str, Any], name: str) -> str:
    """`Neutral.` is `neutral`: as a group of its own it would quietly shrink the real one."""
    return " ".join(unicodedata.normalize("NFKC", _text(fields, name) or "").lower().rstrip(". ").split())


def _phrase(fields: Mapping[str, Any], row: int) -> str:
    phrase = _needed(fields, "phrase")
    if not re.search(r"\w", phrase):
        raise InputError(f"The phrase {shown(phrase)} has no word. Remove it.")
    return phrase


def _prompt(value: object, name: str, subject: str | None) -> str:
    """Without the spaces around it: one at the end belongs to the answer's first token. A tab there stays."""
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
    names = [ANCHOR, *(name for name, _ in named)]
    if len(set(names)) < len(names):
        raise InputError(f"Two templates share a name, and the prompt's own is {ANCHOR!r}. Rename one.")
    return {
        name: _prompt(text, "paraphrase", subject) for name, text in named if not is_absent(text) and str(text).strip()
    }
