"""Whether a fact's answer outranks the other answers of its domain, at the first token in which they differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from circuiteval.facts.datasets import NO_DOMAIN, Fact
from circuiteval.facts.matching import Matcher, runs_on
from circuiteval.models import Tokenizer
from circuiteval.models.token_labels import token_label
from circuiteval.prompts import Tokens


@dataclass(frozen=True)
class Rival:
    """An answer that outranks the right one. Both probabilities run through the token at which the two differ."""

    answer: str
    start: str  # its text that far, which other answers may share
    probability: float
    own_probability: float


@dataclass
class Branch:
    """The answers that begin with the same tokens."""

    answers: list[str] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)  # those that have no more tokens
    onward: dict[int, "Branch"] = field(default_factory=dict)

    @cached_property
    def tokens(self) -> np.ndarray:
        return np.array(list(self.onward), dtype=int)


class Choices:
    """A domain's answers form one tree of tokens, so a phrasing is ranked against them all from its own logits."""

    def __init__(self, tokenizer: Tokenizer, facts: Sequence[Fact]) -> None:
        self.tokenizer, self.matcher = tokenizer, Matcher(facts)
        self.answers: dict[str, dict[str, None]] = defaultdict(dict)
        for fact in facts:
            if fact.answer and fact.domain != NO_DOMAIN:
                self.answers[fact.domain][fact.answer] = None
        self.folded = {domain: set(map(str.casefold, each)) for domain, each in self.answers.items()}
        self._trees: dict[tuple[str, bool], Branch] = {}

    def has_rivals(self, fact: Fact) -> bool:
        return fact.answer is not None and not self.folded.get(fact.domain, set()) <= self._right(fact)

    def rival(self, fact: Fact, tokens: Tokens, logprobs: np.ndarray) -> Rival | None:
        """The first to outrank the answer. `logprobs` has a row for each of its `tokens`, and one for what follows."""
        assert fact.answer is not None
        spaced = self.tokenizer.text_of(*tokens).startswith(" ")
        branch, shared, right = self._tree(fact.domain, spaced), 0.0, self._right(fact)
        # The fact's other names count for it where they begin differently.
        starts = [token for name in self.matcher.other_names(fact) for token in self._tokens(name, spaced)[:1]]
        named = logprobs[0][[token for token in starts if token != tokens[0]]].max(initial=-np.inf)
        for step, row in enumerate(logprobs):
            if branch.answers == [fact.answer]:
                return None
            own = tokens[step] if step < len(tokens) else None
            ending = self._ending(branch, tokens[:step], row) if branch.ended or own is None else None
            own_logprob = max(row[ending if own is None else own], named - shared)
            for token, answers in _above(branch, ending, row, own_logprob):
                if other := next((each for each in answers if each.casefold() not in right), None):
                    start = other if token == ending else token_label(self.tokenizer, *tokens[:step], token).strip()
                    return Rival(other, start, *np.exp(shared + np.array([row[token], own_logprob])).tolist())
            if own not in branch.onward:
                return None
            branch, shared = branch.onward[own], shared + float(row[own])
        return None

    def _right(self, fact: Fact) -> set[str]:
        return {name.casefold() for name in (fact.answer or "", *fact.aliases, *self.matcher.other_names(fact))}

    def _tokens(self, answer: str, spaced: bool) -> Tokens:
        # Alone, an answer would get a space from some tokenizers.
        lead_in, gap = ("a", " ") if spaced else ("\n", "")
        return self.tokenizer.pieces(lead_in + gap + answer)[len(self.tokenizer.pieces(lead_in)) :]

    def _ending(self, branch: Branch, so_far: Tokens, logprobs: np.ndarray) -> int:
        """Where one answer begins another, the shorter goes on with the likeliest token that ends it there."""
        text, left = self.tokenizer.text_of(*so_far), logprobs.copy()
        left[branch.tokens] = -np.inf
        while runs_on(text, self.tokenizer.text_of(best := int(left.argmax()))) and left[best] > -np.inf:
            left[best] = -np.inf
        return best

    def _tree(self, domain: str, spaced: bool) -> Branch:
        if (domain, spaced) not in self._trees:
            root = self._trees[domain, spaced] = Branch()
            for answer in self.answers[domain]:
                branch = root
                branch.answers.append(answer)
                for token in self._tokens(answer, spaced):
                    branch = branch.onward.setdefault(token, Branch())
                    branch.answers.append(answer)
                branch.ended.append(answer)
        return self._trees[domain, spaced]


def _above(branch: Branch, ending: int | None, logprobs: np.ndarray, least: float) -> Iterator[tuple[int, list[str]]]:
    """The tokens that are likelier than `least`, the likeliest first, each with the answers that it stands for."""
    tokens = branch.tokens if ending is None else np.append(branch.tokens, ending)
    tokens = tokens[logprobs[tokens] > least]
    for token in tokens[np.argsort(-logprobs[tokens])].tolist():
        yield token, branch.ended if token == ending else branch.onward[token].answers
