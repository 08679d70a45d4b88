"""Judging an answer to a fact: whether a text gives one of its right names, and whether a rival outranks it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from circuiteval.facts.phrases import FUNCTION_WORDS, LETTER, subject_spans
from circuiteval.facts.records import NO_DOMAIN, Fact
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label
from circuiteval.prompts import Tokens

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


class Rival(NamedTuple):
    """An answer that outranks the right one. Both probabilities end at the first token in which they differ."""

    answer: str
    start: str  # its text up to that token, which other answers may share
    probability: float
    own_probability: float


@dataclass
class Branch:
    """A node in a trie of answers: those that begin with the same tokens."""

    answers: list[str] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)  # those that have no more tokens
    children: dict[int, "Branch"] = field(default_factory=dict)

    @cached_property
    def tokens(self) -> np.ndarray:
        return np.array(list(self.children), dtype=int)


class RivalFinder:
    """Holds each domain's answers in a trie of tokens, so that one forward pass ranks an answer against them all."""

    def __init__(self, tokenizer: Tokenizer, facts: Sequence[Fact]) -> None:
        self.tokenizer = tokenizer
        self.matcher = Matcher(facts)
        self.answers: dict[str, dict[str, None]] = defaultdict(dict)
        for fact in facts:
            if fact.answer and fact.domain != NO_DOMAIN:
                self.answers[fact.domain][fact.answer] = None
        self.folded = {domain: set(map(str.casefold, each)) for domain, each in self.answers.items()}
        self._tries: dict[tuple[str, bool], Branch] = {}

    def has_rivals(self, fact: Fact) -> bool:
        return fact.answer is not None and not self.folded.get(fact.domain, set()) <= self._right_names(fact)

    def rival(self, fact: Fact, tokens: Tokens, logprobs: np.ndarray) -> Rival | None:
        """Find the first answer of the domain that outranks the fact's own.

        `logprobs` has a row for each of the answer's `tokens`, and one for the token that follows them.
        """
        assert fact.answer is not None
        spaced = self.tokenizer.text_of(*tokens).startswith(" ")
        branch = self._trie(fact.domain, spaced)
        shared = 0.0  # the log-probability of the tokens so far
        right = self._right_names(fact)
        # A rival must also outrank the first tokens of the answer's other names.
        starts = [token for name in self.matcher.other_names(fact) for token in self._tokens(name, spaced)[:1]]
        alias_logprob = logprobs[0][[token for token in starts if token != tokens[0]]].max(initial=-np.inf)
        for step, row in enumerate(logprobs):
            if branch.answers == [fact.answer]:
                return None
            own = tokens[step] if step < len(tokens) else None
            ending = self._ending_token(branch, tokens[:step], row) if branch.ended or own is None else None
            own_logprob = max(row[ending if own is None else own], alias_logprob - shared)
            options = branch.tokens if ending is None else np.append(branch.tokens, ending)
            likelier = options[row[options] > own_logprob]
            for token in likelier[np.argsort(-row[likelier])].tolist():
                answers = branch.ended if token == ending else branch.children[token].answers
                if other := next((each for each in answers if each.casefold() not in right), None):
                    start = other if token == ending else token_label(self.tokenizer, *tokens[:step], token).strip()
                    return Rival(other, start, *np.exp(shared + np.array([row[token], own_logprob])).tolist())
            if own not in branch.children:
                return None
            branch = branch.children[own]
            shared += float(row[own])
        return None

    def _right_names(self, fact: Fact) -> set[str]:
        return {name.casefold() for name in (fact.answer or "", *fact.aliases, *self.matcher.other_names(fact))}

    def _tokens(self, answer: str, spaced: bool) -> Tokens:
        # Alone, an answer would get a space from some tokenizers.
        lead_in, gap = ("a", " ") if spaced else ("\n", "")
        return self.tokenizer.pieces(lead_in + gap + answer)[len(self.tokenizer.pieces(lead_in)) :]

    def _ending_token(self, branch: Branch, so_far: Tokens, logprobs: np.ndarray) -> int:
        """Return the likeliest token that ends the answer: it continues neither its word nor a longer answer."""
        text = self.tokenizer.text_of(*so_far)
        left = logprobs.copy()
        left[branch.tokens] = -np.inf
        while continues_word(text, self.tokenizer.text_of(best := int(left.argmax()))) and left[best] > -np.inf:
            left[best] = -np.inf
        return best

    def _trie(self, domain: str, spaced: bool) -> Branch:
        if (domain, spaced) not in self._tries:
            root = self._tries[domain, spaced] = Branch()
            for answer in self.answers[domain]:
                branch = root
                branch.answers.append(answer)
                for token in self._tokens(answer, spaced):
                    branch = branch.children.setdefault(token, Branch())
                    branch.answers.append(answer)
                branch.ended.append(answer)
        return self._tries[domain, spaced]
