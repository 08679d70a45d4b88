"""Whether a text gives a fact's answer: by the answer itself, by an alias, or by the last words of a name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from circuiteval.facts.datasets import Fact
from circuiteval.facts.phrases import FUNCTION_WORDS, LETTER, subject_spans

# Without one of these, a name is another place's: Virginia isn't West Virginia.
QUALIFIER = re.compile(r"(?:north|south|east|west)(?:ern)?|central|upper|lower|new|old|san|santa|saint|st\.?", re.I)
LOOKAHEAD = len(" of ")  # the characters after a name that show whether it has ended


def runs_on(answer: str, after: str) -> bool:
    """Whether what follows makes a longer word of the answer."""
    return bool(re.fullmatch(LETTER * 2, answer[-1:] + after[:1]))


def names_of(fact: Fact) -> tuple[str, ...]:
    return (fact.answer, *fact.aliases) if fact.answer else ()


def endings(name: str) -> Iterator[str]:
    """Yields the last words of a name that may stand for it, such as a surname. `table tennis` has none."""
    words = name.split()
    for start in range(1, len(words)):
        if QUALIFIER.fullmatch(words[start - 1]):
            return
        is_proper = words[-1][0].isupper() and len(words[-1].rstrip(".")) > 1
        only_articles = FUNCTION_WORDS.issuperset(word.lower() for word in words[:start])
        if (is_proper or only_articles) and words[start].lower() not in FUNCTION_WORDS:
            yield " ".join(words[start:])


class Matcher:
    """An ending doesn't count where it also fits another answer of its domain among `facts`."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        self.answers: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        for fact in facts:
            for name in names_of(fact):
                for each in (name, *endings(name)):
                    self.answers[fact.domain, each].add(fact.answer)

    def other_names(self, fact: Fact) -> list[str]:
        """Lists what is right besides the answer itself, the longest first."""
        names = names_of(fact)
        parts = [part for name in names for part in endings(name) if self.answers[fact.domain, part] <= set(names)]
        # A model may end "D.C." without its last stop, or let that end its sentence.
        others = dict.fromkeys(each.removesuffix(".") for each in (*names, *parts))
        return sorted((each for each in others if each and each != fact.answer), key=len, reverse=True)

    def mentions(self, fact: Fact, text: str) -> bool:
        """Whether the answer comes later, in another case or with other accents: such a text is no wrong answer."""
        text = _unaccented(text)
        if subject_spans(text, _unaccented(fact.answer or "")):
            return True
        spans = [span for name in self.other_names(fact) for span in subject_spans(text, _unaccented(name))]
        return any(is_whole_name(text, *span) for span in spans)


def is_whole_name(text: str, start: int, end: int) -> bool:
    """Whether the span is no piece of a longer name, as in `Michelle Obama`, `City of London` or `U.S.S.R`."""
    before, after = re.search(r"(\w+)[ -]\Z", text[:start]), re.match(r"[ .-](\w+)", text[end:])
    if before and before[1][0].isupper() and before[1].lower() not in FUNCTION_WORDS:
        return False
    return not (runs_on(text[:end], text[end:]) or (after and (after[1][0].isupper() or after[1] == "of")))


def is_part(fact: Fact, text: str) -> bool:
    """Whether all of the text is whole words of the answer or an alias, as `Leonardo` is. It may be short of right."""
    part = _unaccented(text).strip(" .,;\n")
    return bool(part) and any(subject_spans(_unaccented(name), part) for name in names_of(fact))


def _unaccented(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
