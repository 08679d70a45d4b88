"""Deciding whether a text gives a fact's answer: the answer itself, an alias, or a short name such as a surname."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from circuiteval.facts.phrases import FUNCTION_WORDS, LETTER, subject_spans
from circuiteval.facts.records import Fact

# Dropping one of these words names another place: Virginia isn't West Virginia.
QUALIFIER = re.compile(r"(?:north|south|east|west)(?:ern)?|central|upper|lower|new|old|san|santa|saint|st\.?", re.I)
LOOKAHEAD = len(" of ")  # the characters after a name that show whether it has ended


def continues_word(answer: str, after: str) -> bool:
    """Return whether `after` continues the answer's last word, as `l` turns `C` into `Cl`."""
    return bool(re.fullmatch(LETTER * 2, answer[-1:] + after[:1]))


def short_names(name: str) -> Iterator[str]:
    """Yield the last words of a name that may stand for all of it, such as a surname. `table tennis` has none."""
    words = name.split()
    for start in range(1, len(words)):
        if QUALIFIER.fullmatch(words[start - 1]):
            return
        is_proper = words[-1][0].isupper() and len(words[-1].rstrip(".")) > 1
        only_articles = FUNCTION_WORDS.issuperset(word.lower() for word in words[:start])
        if (is_proper or only_articles) and words[start].lower() not in FUNCTION_WORDS:
            yield " ".join(words[start:])


class Matcher:
    """Knows the right names of each fact's answer. A short name is wrong if it fits another answer of the domain."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        self.answers: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        for fact in facts:
            for name in fact.names:
                for each in (name, *short_names(name)):
                    self.answers[fact.domain, each].add(fact.answer)

    def other_names(self, fact: Fact) -> list[str]:
        """Return the aliases and the unambiguous short names, the longest first."""
        names = fact.names
        parts = [part for name in names for part in short_names(name) if self.answers[fact.domain, part] <= set(names)]
        # A model may end "D.C." without its last stop, or let that end its sentence.
        others = dict.fromkeys(each.removesuffix(".") for each in (*names, *parts))
        return sorted((each for each in others if each and each != fact.answer), key=len, reverse=True)

    def mentions(self, fact: Fact, text: str) -> bool:
        """Return whether the text names the answer anywhere, in any case and with any accents."""
        text = _unaccented(text)
        if subject_spans(text, _unaccented(fact.answer or "")):
            return True
        spans = [span for name in self.other_names(fact) for span in subject_spans(text, _unaccented(name))]
        return any(is_whole_name(text, *span) for span in spans)


def is_whole_name(text: str, start: int, end: int) -> bool:
    """Return whether the span is a whole name, unlike `Obama` in `Michelle Obama` or `City` in `City of London`."""
    before = re.search(r"(\w+)[ -]\Z", text[:start])
    after = re.match(r"[ .-](\w+)", text[end:])
    if before and before[1][0].isupper() and before[1].lower() not in FUNCTION_WORDS:
        return False
    return not (continues_word(text[:end], text[end:]) or (after and (after[1][0].isupper() or after[1] == "of")))


def is_part_of_answer(fact: Fact, text: str) -> bool:
    """Return whether the text is whole words of the answer or an alias, as `Leonardo` is of `Leonardo da Vinci`."""
    part = _unaccented(text).strip(" .,;\n")
    return bool(part) and any(subject_spans(_unaccented(name), part) for name in fact.names)


def _unaccented(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
