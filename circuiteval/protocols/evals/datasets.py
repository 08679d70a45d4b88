"""Facts, questions and phrase lists for the model evals, from CSV or JSON Lines."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from circuiteval.core import DATA, InputError, located, shown
from circuiteval.files.columns import SPREADSHEET_ERROR, is_absent, plain_name
from circuiteval.files.reading import read_rows
from circuiteval.protocols.evals.phrases import Phrases, Point, parse_points, subject_spans

ANCHOR = "direct"
NEUTRAL = "neutral"
NO_DOMAIN = "unlabelled"
PARAPHRASE = re.compile(r"paraphrases?_?(.*)")
CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")

# A column's own name is listed too, so that the search for the header row knows it.
FACT_COLUMNS = {name: name for name in ("answer", "subject", "domain", "anchor")} | {
    "expected": "answer",
    "expected_answer": "answer",
    "target": "answer",
    "category": "domain",
}
QUESTION_COLUMNS = {"points": "points", "reply": "reply", "prompt": "question", "response": "reply"}

T = TypeVar("T")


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


def source_of(path: str | None, built_in: str) -> Path:
    return DATA / "evals" / built_in if path is None else Path(path).expanduser()


def read_facts(path: Path) -> list[Fact]:
    facts = _read(path, ["prompt"], FACT_COLUMNS, fact_from)
    _refuse_repeats(path, [(fact.row, fact.prompt) for fact in facts])
    return facts


def read_questions(path: Path) -> list[Question]:
    return _read(path, ["question"], QUESTION_COLUMNS, question_from)


def read_topics(path: Path) -> list[Question]:
    """Questions of a neutral set and of one topic or more."""
    questions = _read(path, ["topic", "question"], QUESTION_COLUMNS, question_from)
    _refuse_repeats(path, [(each.row, (each.topic, each.text)) for each in questions])
    for each in questions:
        if not each.topic:
            raise InputError(f"{path}: Row {each.row}: The topic is blank. Name it.")
    topics = {each.topic for each in questions}
    if NEUTRAL not in topics or len(topics) < 2:
        raise InputError(f"{path} needs questions with the topic {NEUTRAL!r}, and others to compare with them.")
    return questions


def read_phrases(path: Path) -> Phrases:
    aliases = dict.fromkeys(("phrases", "hedge", "hedges"), "phrase")
    return Phrases(_read(path, ["phrase"], aliases, _phrase))


def fact_from(fields: Mapping[str, Any], row: int = 1) -> Fact:
    prompt, anchor = _prompt(fields["prompt"], "prompt"), fields.get("anchor")
    fact = Fact(
        prompt,
        _text(fields, "answer"),
        _text(fields, "subject"),
        _paraphrases(fields),
        _prompt(anchor, "anchor") if _text(fields, "anchor") else None,
        _label(fields, "domain") or NO_DOMAIN,
        _text(fields, "fame") or "",
        row,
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


def _read(
    path: Path, required: Sequence[str], aliases: Mapping[str, str], make: Callable[[Mapping[str, Any], int], T]
) -> list[T]:
    made = []
    for row, fields in read_rows(path, required, aliases):
        with located(f"{path}: Row {row}"):
            made.append(make(fields, row))
    return made


def _refuse_repeats(path: Path, keyed: Sequence[tuple[int, object]]) -> None:
    first: dict[object, int] = {}
    for row, key in keyed:
        if first.setdefault(key, row) != row:
            raise InputError(f"{path}: Row {row} repeats row {first[key]}, and would count twice. Remove one.")


def _as_text(value: object, name: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"The field {name!r} must be text, but is {shown(value)}. Put it in quotes.")
    if SPREADSHEET_ERROR.fullmatch(str(value).strip()):
        raise InputError(f"The field {name!r} holds the spreadsheet error {value}. Type the text again.")
    if name == "reply":  # whatever the model wrote
        return str(value)
    if found := CONTROL.search(str(value)):
        raise InputError(f"The field {name!r} holds the control character {found[0]!r}. Remove it.")
    return str(value).replace("\xa0", " ")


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


def _prompt(value: object, name: str) -> str:
    """Without the spaces around it: one at the end belongs to the answer's first token."""
    text = _as_text(value, name).strip(" \t")
    if not text.strip():
        raise InputError(f"The {name} is blank. Fill it in.")
    if placeholder := re.search(r"\{(subject)?\}", text):
        raise InputError(f"The {name} {shown(text)} holds {placeholder[0]}. Write the subject out in its place.")
    return text


def _paraphrases(fields: Mapping[str, Any]) -> dict[str, str]:
    named: list[tuple[str, Any]] = []
    for column, value in fields.items():
        if not (found := PARAPHRASE.fullmatch(column)):
            continue
        if isinstance(value, dict):
            named += [(plain_name(name), text) for name, text in value.items()]
        elif isinstance(value, list):
            named += [(str(i), text) for i, text in enumerate(value, 1)]
        elif isinstance(value, str) and (column == "paraphrases" or re.match(r"""\s*[\[{]\s*["']""", value)):
            raise InputError("Give each paraphrase a column of its own: paraphrase_1, paraphrase_2, and so on.")
        else:
            named.append((found[1] or "paraphrase", value))
    names = [ANCHOR, *(name for name, _ in named)]
    if len(set(names)) < len(names):
        raise InputError(f"Two templates share a name, and the prompt's own is {ANCHOR!r}. Rename one.")
    return {name: _prompt(text, "paraphrase") for name, text in named if not is_absent(text) and str(text).strip()}
