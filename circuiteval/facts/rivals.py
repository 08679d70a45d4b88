"""Ranking a fact's answer against the other answers of its domain, at the first token in which they differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from circuiteval.facts.matching import Matcher, continues_word
from circuiteval.facts.records import NO_DOMAIN, Fact
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label
from circuiteval.prompts import Tokens


@dataclass(frozen=True)
class Rival:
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
            for token, answers in _likelier_tokens(branch, ending, row, own_logprob):
                if other := next((each for each in answers if each.casefold() not in right), None):
                    start = other if token == ending else token_label(self.tokenizer, *tokens[:step], token).strip()
                    return Rival(other, start, *np.exp(shared + np.array([row[token], own_logprob])).tolist())
            if own not in branch.children:
                return None
            branch = branch.children[own]
            shared = shared + float(row[own])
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


def _likelier_tokens(
    branch: Branch, ending: int | None, logprobs: np.ndarray, least: float
) -> Iterator[tuple[int, list[str]]]:
    """Yield the tokens whose log-probability exceeds `least`, the likeliest first, each with its answers."""
    tokens = branch.tokens if ending is None else np.append(branch.tokens, ending)
    tokens = tokens[logprobs[tokens] > least]
    for token in tokens[np.argsort(-logprobs[tokens])].tolist():
        yield token, branch.ended if token == ending else branch.children[token].answers
