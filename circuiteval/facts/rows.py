"""Making a fact, a question or a phrase from the fields of one row."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from circuiteval.core import InputError, shown
from circuiteval.facts.layouts import PARAPHRASE
from circuiteval.facts.phrases import parse_points, subject_spans
from circuiteval.facts.records import DIRECT, NO_DOMAIN, Fact, Question
from circuiteval.files.cells import unpacked
from circuiteval.files.columns import SPREADSHEET_ERROR, is_absent, plain_name, spoiled

CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
PLACEHOLDER = re.compile(r"\{(subject)?\}")
PACKED = re.compile(r"""\s*[\[{]\s*["']""")  # the start of a list or a mapping of texts, written in one cell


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


def phrase_from(fields: Mapping[str, Any], row: int) -> str:
    phrase = _required(fields, "phrase")
    if not re.search(r"\w", phrase):
        raise InputError(f"The phrase {shown(phrase)} has no word. Remove it.")
    return phrase


def _unpacked_texts(name: str, value: Any) -> Any:
    """Parse a cell that holds a list or a mapping of texts. Any other cell, such as `[1]`, stays text."""
    return value if isinstance(value, str) and not PACKED.match(value) else unpacked(name, value)


def _answers(fields: Mapping[str, Any], name: str) -> list[str]:
    """Read a field that holds one answer or a list of them."""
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
