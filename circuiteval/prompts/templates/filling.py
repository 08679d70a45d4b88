"""Fill a template with words, and tokenise it, or say why the words don't suit the tokenizer."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import pairwise

from circuiteval.core import InputError
from circuiteval.models import Tokenizer
from circuiteval.prompts import InvalidRow, LengthOptions, Prompt, TokenizedPrompt
from circuiteval.prompts.templates.template import Answers, Choice, Each, Filled, Form, Lists, Template, Vocabulary
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompt

RETRIES = 20  # tries, for one prompt, of the slots that only its counterfactual and answers have

Extents = tuple[tuple[int, int], ...]  # the first and last token of each slot
TokenLayout = tuple[int, Extents, tuple[int, ...]]  # length, slots and named positions, all in tokens
ANY_LAYOUT: TokenLayout = (0, (), ())


class Unsuitable(Exception):
    """One draw can't be used. Draws that fail alike give the same reason, so that they can be counted."""

    def __init__(self, reason: str, *texts: str, detail: str = "") -> None:
        self.reason = reason
        self.example = detail or " and ".join(map(repr, texts))


@dataclass
class Filler:
    """Fills one form of a template."""

    template: Template
    form: Form
    vocabulary: Vocabulary
    lists: Lists  # the entries that suit the tokenizer
    tokenizer: Tokenizer
    length_options: LengthOptions
    rng: random.Random

    def __post_init__(self) -> None:
        slots = dict.fromkeys(slot.name for slot in self.form.slots)
        for name, needed in Counter(self.vocabulary.list_of[slot] for slot in slots).items():
            if len(self.lists[name]) < needed:
                raise InputError(
                    f"template {self.template.name!r} needs {needed} different entries of list {name!r}, but "
                    f"{len(self.lists[name])} of its {len(self.vocabulary.lists[name])} suit this tokenizer. Add words."
                )
        self.shown = {slot.name: self.vocabulary.list_of[slot.name] for slot in self.form.prompt.slots}  # slot to list
        self.hidden = [slot for slot in slots if slot not in self.shown]
        self.kept = {id(entry) for entries in self.lists.values() for entry in entries}
        # The checks of one draw read the same few texts again and again.
        self.pieces = lru_cache(maxsize=64)(self.tokenizer.pieces)
        self.spans = lru_cache(maxsize=8)(self.tokenizer.spans)

    def choices(self) -> Iterator[Choice]:
        """Yield every way to fill the prompt's slots, once each, in random order."""
        total = math.prod(math.perm(len(self.lists[name]), k) for name, k in Counter(self.shown.values()).items())
        for number in _shuffled(total, self.rng):
            left = {name: list(self.lists[name]) for name in set(self.shown.values())}
            choice = {}
            for slot, name in self.shown.items():
                number, index = divmod(number, len(left[name]))
                choice[slot] = left[name].pop(index)
            yield choice

    def is_distinct(self, choice: Choice) -> bool:
        field = self.vocabulary.distinct
        keys = {
            (self.vocabulary.list_of[slot], entry[field] if field and field in entry else id(entry))
            for slot, entry in choice.items()
        }
        return len(keys) == len(choice)

    def check_prompt(self, prompt: Filled, choice: Choice) -> None:
        """Make the checks that need only the prompt's own slots."""
        if (length := len(self.spans(prompt.text))) > self.tokenizer.n_ctx:
            raise InputError(
                f"template {self.template.name!r} is longer than the model's context: {length:,} tokens, "
                f"where it reads {self.tokenizer.n_ctx:,}. Shorten it."
            )
        self._extents(prompt)
        answer = self.form.answer
        if isinstance(answer, tuple) and all(slot.name in choice for text in answer for slot in text.slots):
            self._answers(answer, choice, prompt.text, ())

    def complete(self, prompt: Filled, choice: Choice) -> tuple[TokenLayout, TokenizedPrompt]:
        """Draw the slots that the prompt doesn't show, and tokenise."""
        for _ in range(RETRIES if self.hidden else 1):
            try:
                return self._item(prompt, reduce(self._extended, self.hidden, choice))
            except Unsuitable as refusal:
                last = refusal
        raise last

    def _extended(self, choice: Choice, slot: str) -> Choice:
        name = self.vocabulary.list_of[slot]
        for index in _shuffled(len(self.lists[name]), self.rng):
            if self.is_distinct(extended := {**choice, slot: self.lists[name][index]}):
                return extended
        raise Unsuitable("too few entries differ in the `distinct` field", detail=f"list {name!r}")

    def _item(self, prompt: Filled, choice: Choice) -> tuple[TokenLayout, TokenizedPrompt]:
        answer = self._answers(self.form.answer, choice, prompt.text, ())
        wrong = self._answers(self.form.wrong, choice, prompt.text, answer)
        other = self._counterfactual(prompt, choice)
        made = Prompt(prompt.text, answer, wrong, other, self.template.name, self.template.difficulty, prompt.positions)
        try:
            item = tokenize_prompt(replace(made, family=self.template.family), self.tokenizer, self.length_options)
        except InvalidRow as error:
            raise Unsuitable(error.fault[0].lower() + error.fault[1:], detail=error.detail) from None
        if self.length_options.align:
            return ANY_LAYOUT, item
        return (len(item.tokens) - len(item.shared), self._extents(prompt), tuple(item.positions.values())), item

    def _answers(self, rule: Answers, choice: Choice, prompt: str, taken: tuple[str, ...]) -> tuple[str, ...]:
        if isinstance(rule, Each):
            listed = self.vocabulary.lists[rule.list_name]
            start = listed.index(choice[rule.after]) + 1 if rule.after else 0
            texts = (rule.text.fill({rule.list_name: entry}).text for entry in listed[start:] if id(entry) in self.kept)
            words = [word for word in texts if word not in taken]
        else:
            words = [text.fill(choice).text for text in rule]
        if not words:
            raise Unsuitable("an answer set is empty", prompt)
        tokens = {word: self.tokenizer.single_token(word) for word in words}
        long = [word for word, token in tokens.items() if token is None]
        if long and not self.length_options.multi_token:
            raise Unsuitable("an answer isn't one token", long[0])
        # A set stays whole where only some members merge with the prompt: GPT-2 has a token for 1700,
        # but 00 after 17 is still an earlier year. Tokenising checks the longer answers.
        follows = (
            word in long or self.pieces(prompt + word) == (*self.pieces(prompt), tokens[word]) for word in tokens
        )
        if not (any(follows) if isinstance(rule, Each) else all(follows)):
            raise Unsuitable("an answer merges with the end of the prompt", prompt, words[0])
        return tuple(tokens)

    def _counterfactual(self, prompt: Filled, choice: Choice) -> str | None:
        if self.form.counterfactual is None:
            return None
        other = self.form.counterfactual.fill(choice)
        if other.text == prompt.text:
            raise Unsuitable("the counterfactual equals the prompt", prompt.text)
        if not self.length_options.align:
            if len(self.spans(other.text)) != len(self.spans(prompt.text)):
                raise Unsuitable("the counterfactual has another token length", prompt.text, other.text)
            fewer, more = sorted((set(self._extents(prompt)), set(self._extents(other))), key=len)
            if not fewer <= more:
                raise Unsuitable("the counterfactual's slots stand at other tokens", prompt.text, other.text)
        return other.text

    def _extents(self, filled: Filled) -> Extents:
        spans = self.spans(filled.text)
        extents = []
        for start, end in filled.spans:
            # A character of several bytes can lie in several tokens.
            held = [i for i, (first, last) in enumerate(spans) if first < end and start < last]
            if not held:
                raise Unsuitable("a slot's word leaves no token", filled.text)
            extents.append((held[0], held[-1]))
        if any(before[1] >= after[0] for before, after in pairwise(extents)):
            raise Unsuitable("two slots share a token", filled.text)
        return tuple(extents)


def _shuffled(total: int, rng: random.Random) -> Iterator[int]:
    """Yield range(total) in random order by a lazy Fisher-Yates shuffle, since it may be far too long to list."""
    moved: dict[int, int] = {}
    for i in range(total):
        j = rng.randrange(i, total)
        yield moved.get(j, j)
        moved[j] = moved.get(i, i)
