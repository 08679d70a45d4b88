"""Finding subjects, hedges and the points of an answer in text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from circuiteval.core import InputError, shown

Span = tuple[int, int]

# Letters of the scripts that put spaces between words. Elsewhere a phrase may begin and end anywhere.
LETTER = "[0-9A-Za-zÀ-ÖØ-öø-ɏͰ-ԯ]"
WORD = re.compile(r"\w+(?:['’]\w+)*")
FUNCTION_WORDS = frozenset(
    re.findall(r"\w+", "a an the of in on at to by for from with as and or that this it its is are was were be not")
)


def _whole_words(pattern: str) -> re.Pattern[str]:
    edge = f"(?:(?<!{LETTER})|(?!{LETTER}))"
    return re.compile(f"{edge}(?:{pattern}){edge}", re.IGNORECASE)


def _loose_pattern(phrase: str) -> str:
    """Return a pattern for the phrase that allows any white space and either apostrophe."""
    return r"\s+".join(re.sub("['’]", "['’]", re.escape(word)) for word in phrase.split())


def subject_spans(text: str, subject: str) -> list[Span]:
    """Find every mention of the subject as whole words. Case is ignored only if no mention has the given case."""
    found = list(_whole_words(_loose_pattern(subject)).finditer(text))
    return [each.span() for each in [each for each in found if each[0] == subject] or found]


def subject_in(text: str, subject: str | None) -> str | None:
    """Return the subject if the text mentions it."""
    return subject if subject and subject_spans(text, subject) else None


def content_words(text: str) -> list[str]:
    return [word for word in WORD.findall(text) if word.lower() not in FUNCTION_WORDS]


class Phrases:
    """A list of phrases, matched as whole words in any case. Of overlapping matches the earliest and longest counts."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self.phrases = sorted(set(phrases), key=lambda phrase: (-len(phrase), phrase))
        self._pattern = _whole_words("|".join(map(_loose_pattern, self.phrases)))

    def spans(self, text: str) -> list[Span]:
        return [found.span() for found in self._pattern.finditer(text)]


@dataclass(frozen=True)
class Point:
    """Something that a full answer covers. A sentence covers it if it has all the words of one cue."""

    name: str
    cues: tuple[str, ...]

    def is_in(self, sentence: str) -> bool:
        return any(all(_inflected(word).search(sentence) for word in content_words(cue)) for cue in self.cues)


def parse_points(value: object) -> tuple[Point, ...]:
    """Parse `name: cue | cue; name: cue`, or a list of such points. A point with no colon is its own cue."""
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str) and not part.lstrip().startswith("[") for part in parts):
        raise InputError(f"Can't read the points {shown(value)}. Write them as: name: cue | cue; name: cue")
    points = []
    for text in re.findall(r"[^;\s][^;\n]*", ";".join(map(str, parts))):
        name, colon, listed = text.partition(":")
        cues = tuple(" ".join(cue.split()) for cue in (listed if colon else name).split("|"))
        if not name.strip() or not all(map(content_words, cues)):
            raise InputError(f"The point {shown(text.strip())} lacks a name or a cue. Write it as: name: cue | cue")
        points.append(Point(" ".join(name.split()), cues))
    return tuple(points)


def sentences_of(text: str) -> list[str]:
    """Split the text at each line's end, and at each stop that is followed by a space and no lower-case letter."""
    return re.findall(r"\S.*?(?:[.!?][\"”’)]*(?=\s+[^\sa-z])|[。！？]|$)", text, re.MULTILINE)


def _inflected(word: str) -> re.Pattern[str]:
    stem = _loose_pattern(word)
    forms = [f"{stem}(?:s|es|ed|ing|ly)?", *([f"{stem[:-1]}(?:ed|ing)"] if word.endswith("e") else [])]
    return _whole_words("|".join(forms))
