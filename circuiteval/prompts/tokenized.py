"""One prompt as tokens: its text, its answers, the texts that are run to score them, and its named positions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile

from circuiteval.core import InputError
from circuiteval.core.positions import END, OTHER, names_in
from circuiteval.prompts.alignment import align
from circuiteval.prompts.prompt import Prompt

SHIFTED = re.compile(r"(.+?)\s*([+-]\d+)")

Tokens = tuple[int, ...]
Answers = tuple[Tokens, ...]  # sorted. None of them is the beginning of another


@dataclass(frozen=True)
class TokenizedPrompt:
    """One prompt under one tokenizer."""

    prompt: Prompt
    tokens: Tokens
    answers: Answers
    wrongs: Answers
    counterfactual: Tokens | None
    positions: Mapping[str, int]  # name to token index
    # These two are set only where answers are cut to the first token at which they differ.
    shared: Tokens = ()  # what the answers begin with. It ends `tokens` and `counterfactual`, and isn't in the text
    cut: bool = False  # whether an answer had more tokens than the one that is scored

    @property
    def needs_alignment(self) -> bool:
        return self.counterfactual is not None and len(self.counterfactual) != len(self.tokens)

    @cached_property
    def alignment(self) -> tuple[int, ...]:
        """The position of the counterfactual that each position reads."""
        return align(self.tokens, self.counterfactual or self.tokens)

    @property
    def group(self) -> tuple[int, str]:
        return len(self.tokens), self.prompt.template

    @property
    def question(self) -> tuple[Tokens, Answers, Answers]:
        """What copies of a prompt have in common."""
        return self.tokens, self.answers, self.wrongs

    @property
    def content(self) -> tuple[object, ...]:
        """All that a result can depend on."""
        firsts = (tokens_at(side, 0) for side in (self.answers, self.wrongs))
        places = sorted(self.positions.items())
        level = self.prompt.difficulty or ""
        whole = (self.answers, self.wrongs) if self.is_continued else ()
        return self.group, self.tokens, self.counterfactual or (), *firsts, places, level, *whole

    # Answers of several tokens

    @cached_property
    def continuations(self) -> tuple[Tokens, ...]:
        """What follows the prompt in each text that is run. Together they hold all but each answer's last token."""
        forced = sorted({answer[:-1] for answer in self.answers + self.wrongs})
        return (*(one for one, later in pairwise(forced) if later[: len(one)] != one), forced[-1])

    @cached_property
    def steps(self) -> dict[Tokens, int]:
        """The tokens that are forced before each prediction, from none on, with a continuation that holds them."""
        steps: dict[Tokens, int] = {}
        for number, continuation in enumerate(self.continuations):
            for length in range(len(continuation) + 1):
                steps.setdefault(continuation[:length], number)
        return steps

    @cached_property
    def common_beginning(self) -> Tokens:
        """The tokens before the first one at which some answers or wrong answers differ."""
        return common_beginning(self.answers + self.wrongs)

    @property
    def is_continued(self) -> bool:
        return self.continuations != ((),)

    @property
    def multi_token(self) -> bool:
        return self.cut or self.is_continued

    @property
    def sequences(self) -> list[Tokens]:
        """The texts that are run."""
        return [self.tokens + continuation for continuation in self.continuations]

    @property
    def size(self) -> int:
        """How many tokens its sequences have, by which batches are filled."""
        return sum(map(len, self.sequences))

    @property
    def longest(self) -> int:
        """The length of the longest text that is run for it."""
        return max(len(self.tokens), len(self.counterfactual or ())) + max(map(len, self.continuations))

    # Named positions

    def index_of(self, position: str) -> int:
        """Return the token index of a position such as `S2`, `S1+1` or `END-1`."""
        known = {**self.positions, END: len(self.tokens) - 1}
        moved = None if position in known else SHIFTED.fullmatch(position)
        name, shift = (moved[1], int(moved[2])) if moved else (position, 0)
        if name == OTHER and name not in known:
            raise InputError(f"The position {OTHER} must name the tokens that it leaves out, as in {OTHER}(S2/END).")
        if name not in known:
            raise InputError(
                f"The circuit needs the position {name!r}, which prompt row {self.prompt.row} lacks (it has "
                f"{', '.join(known)}). Add it to the prompts' positions, or set circuit.positions=false."
            )
        if not 0 <= known[name] + shift < len(self.tokens):
            raise InputError(
                f"The position {position!r} lies outside prompt row {self.prompt.row}. "
                "Correct it in the circuit, or set circuit.positions=false."
            )
        return known[name] + shift

    def indices_of(self, position: str, forced: int = 0) -> list[int]:
        """Return the indices of any position, in the prompt followed by so many forced tokens. END goes on there."""
        length = len(self.tokens) + forced
        if names_in(position):
            taken = {index for name in self.simple_names([position]) for index in self.indices_of(name, forced)}
            return [index for index in range(length) if index not in taken]
        return list(range(len(self.tokens) - 1, length)) if position == END else [self.index_of(position)]

    def simple_names(self, positions: Iterable[str]) -> list[str]:
        """Return the positions with each `OTHER(...)` replaced by those of its names that lie in this prompt."""
        names: list[str] = []
        for position in positions:
            names += filter(self.has, inner) if (inner := names_in(position)) else [position]
        return names

    def has(self, position: str) -> bool:
        """Tell whether a position such as `S1+1` lies in this prompt."""
        try:
            self.index_of(position)
        except InputError:
            return False
        return True


def common_beginning(answers: Answers) -> Tokens:
    """Return the tokens that all of some answers begin with."""
    columns = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*answers, strict=False))
    return tuple(tokens[0] for tokens in columns)


def tokens_at(answers: Answers, index: int) -> Tokens:
    """Return the distinct tokens that some answers have at one index."""
    return tuple(sorted({answer[index] for answer in answers}))
