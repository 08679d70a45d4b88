"""Draw distinct prompts from a template, keeping those that suit the tokenizer."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise

from circuiteval.errors import InputError
from circuiteval.inputs.prompt_set import Item
from circuiteval.inputs.prompts import Prompt
from circuiteval.inputs.templates import (
    Answers,
    Choice,
    Each,
    Entry,
    Filled,
    Form,
    Lists,
    Template,
    Vocabulary,
)
from circuiteval.inputs.tokenize import tokenize_prompt
from circuiteval.inputs.tokenizer import Tokenizer
from circuiteval.inputs.word_fit import fitting_words

PATIENCE = 3000  # unsuitable prompts in a row after which a template is given up
RETRIES = 20  # draws, for one prompt, of the slots that only its counterfactual and answers have
WORDS_SHOWN = 8

Extents = tuple[tuple[int, int], ...]  # the first and last token of each slot
Layout = tuple[object, ...]


class _Unsuitable(Exception):
    """One draw can't be used. Draws that fail alike give the same reason, so that they can be counted."""

    def __init__(self, reason: str, example: str) -> None:
        self.reason, self.example = reason, example


class Drawer:
    """Draws from the templates of one task, and never gives a prompt twice."""

    def __init__(self, vocabulary: Vocabulary, tokenizer: Tokenizer, seed: int) -> None:
        self.vocabulary = vocabulary
        self.seed = seed
        # Words and answers recur in most draws. A copy of its own keeps the memory only while drawing.
        self.tokenizer = Tokenizer(tokenizer.hf, tokenizer.bos, tokenizer.n_ctx, tokenizer.vocab_size)
        vars(self.tokenizer).update(pieces=cache(tokenizer.pieces), spans=cache(tokenizer.spans))
        self.given: set[str] = set()
        self.dropped: dict[str, dict[str, None]] = {}
        self.refused: dict[str, _Unsuitable] = {}
        self.refusals: Counter[str] = Counter()

    def draw(self, template: Template, n: int, first_form: int) -> list[Item]:
        """`n` prompts with one token layout. They take the forms in turn, from `first_form` on."""
        lists = fitting_words(template, self.vocabulary, self.tokenizer)
        self._record_dropped(lists)
        turns = [(first_form + i) % len(template.forms) for i in range(n)]
        layout: Layout | None = None
        drawn = {}
        for turn, count in Counter(turns).items():
            rng = random.Random(f"{self.seed} {template.name} {turn}")
            layout, items = self._draw_form(template, template.forms[turn], lists, count, layout, rng)
            self.given.update(item.prompt.text for item in items)
            drawn[turn] = iter(items)
        return [next(drawn[turn]) for turn in turns]

    def notes(self) -> list[str]:
        notes = []
        for name, words in self.dropped.items():
            shown = ", ".join(list(words)[:WORDS_SHOWN]) + (", ..." if len(words) > WORDS_SHOWN else "")
            notes.append(
                f"{len(words)} of the {len(self.vocabulary.lists[name])} entries of list {name!r} were "
                f"dropped from templates in which their token length doesn't fit: {shown}."
            )
        for reason, count in self.refusals.items():
            notes.append(
                f"{count} draws were replaced because {reason}, as in {self.refused[reason].example}."
            )
        return notes

    def _record_dropped(self, lists: Lists) -> None:
        for name, entries in self.vocabulary.lists.items():
            kept = {id(entry) for entry in lists[name]}
            for entry in entries:
                if id(entry) not in kept:
                    self.dropped.setdefault(name, {})["/".join(entry.values())] = None

    def _draw_form(
        self, template: Template, form: Form, lists: Lists, n: int, layout: Layout | None, rng: random.Random
    ) -> tuple[Layout, list[Item]]:
        """With no layout to match, the first that `n` prompts share wins."""
        self._check_list_sizes(template, form, lists)
        found: dict[Layout, dict[str, Item]] = {}
        refusals: Counter[str] = Counter()
        misses = 0
        for choice in self._choices(form, lists, rng):
            misses += 1
            if misses > PATIENCE:
                break
            prompt = form.prompt.fill(choice)
            if prompt.text in self.given or not self._distinct(choice):
                continue
            try:
                own, item = self._complete(template, form, lists, choice, prompt, rng)
                if layout not in (None, own):
                    raise _Unsuitable("the variants differ in their tokens' places", repr(prompt.text))
            except _Unsuitable as refusal:
                refusals[refusal.reason] += 1
                self.refused.setdefault(refusal.reason, refusal)
                continue
            alike = found.setdefault(own, {})
            if prompt.text not in alike:
                alike[prompt.text], misses = item, 0
            if len(alike) == n:
                self.refusals += refusals
                return own, list(alike.values())
        raise self._too_few(template, max(map(len, found.values()), default=0), n, refusals)

    def _too_few(self, template: Template, found: int, n: int, refusals: Counter[str]) -> InputError:
        per = " per variant" if len(template.forms) > 1 else ""
        why = ""
        if refusals:
            reason = refusals.most_common(1)[0][0]
            why = f" Under this tokenizer {reason}, as in {self.refused[reason].example}."
        if refusals and not found:
            return InputError(
                f"template {template.name!r} gives none.{why} Change it, its words or the model."
            )
        return InputError(
            f"template {template.name!r} gives only {found} distinct prompts of one token length{per}, "
            f"and {n} are needed.{why} Lower prompts.n, or add words."
        )

    def _check_list_sizes(self, template: Template, form: Form, lists: Lists) -> None:
        needs = Counter(self.vocabulary.list_of[name] for name in dict.fromkeys(s.name for s in form.slots))
        for name, needed in needs.items():
            if len(lists[name]) < needed:
                raise InputError(
                    f"template {template.name!r} needs {needed} different entries of list {name!r}, but "
                    f"{len(lists[name])} of its {len(self.vocabulary.lists[name])} suit this tokenizer. "
                    "Add words."
                )

    def _choices(self, form: Form, lists: Lists, rng: random.Random) -> Iterator[dict[str, Entry]]:
        """Every way to fill the prompt's slots, once each, in random order."""
        sources = {slot.name: self.vocabulary.list_of[slot.name] for slot in form.prompt.slots}
        total = math.prod(math.perm(len(lists[name]), k) for name, k in Counter(sources.values()).items())
        for number in _shuffled(total, rng):
            left = {name: list(lists[name]) for name in sources.values()}
            choice = {}
            for slot, name in sources.items():
                number, index = divmod(number, len(left[name]))
                choice[slot] = left[name].pop(index)
            yield choice

    def _distinct(self, choice: Choice) -> bool:
        values = [
            (self.vocabulary.list_of[slot], field, entry[field])
            for field in self.vocabulary.distinct
            for slot, entry in choice.items()
            if field in entry
        ]
        return len(set(values)) == len(values)

    def _complete(
        self, template: Template, form: Form, lists: Lists, choice: Choice, prompt: Filled, rng: random.Random
    ) -> tuple[Layout, Item]:
        """Draw the slots that the prompt doesn't show, and tokenise."""
        extents = self._extents(prompt)
        hidden = [name for name in dict.fromkeys(slot.name for slot in form.slots) if name not in choice]
        for _ in range(RETRIES if hidden else 1):
            whole = dict(choice)
            for slot in hidden:
                name = self.vocabulary.list_of[slot]
                taken = {id(entry) for entry in whole.values()}
                free = [entry for entry in lists[name] if id(entry) not in taken]
                rng.shuffle(free)
                whole[slot] = next((e for e in free if self._distinct({**whole, slot: e})), free[0])
            try:
                return self._item(template, form, lists, whole, prompt, extents)
            except _Unsuitable as refusal:
                last = refusal
        raise last

    def _item(
        self, template: Template, form: Form, lists: Lists, choice: Choice, prompt: Filled, extents: Extents
    ) -> tuple[Layout, Item]:
        if not self._distinct(choice):
            raise _Unsuitable("too few entries differ in the `distinct` field", repr(prompt.text))
        answer = self._answers(form.answer, lists, choice, prompt.text, ())
        wrong = self._answers(form.wrong, lists, choice, prompt.text, answer)
        other = form.counterfactual.fill(choice) if form.counterfactual else None
        if other:
            self._check_counterfactual(prompt, extents, other)
        text = other.text if other else None
        made = Prompt(prompt.text, answer, wrong, text, template.name, template.difficulty, prompt.positions)
        try:
            item = tokenize_prompt(replace(made, row=len(self.given) + 1), self.tokenizer)
        except InputError as error:
            raise _Unsuitable("the prompt is refused", f"{prompt.text!r} ({error})") from None
        return (len(item.tokens), extents, *item.positions.values()), item

    def _answers(
        self, rule: Answers, lists: Lists, choice: Choice, prompt: str, taken: tuple[str, ...]
    ) -> tuple[str, ...]:
        if isinstance(rule, Each):
            words = [word for word in self._members(rule, lists, choice) if word not in taken]
        else:
            words = [text.fill(choice).text for text in rule]
        if not words:
            raise _Unsuitable("an answer set is empty", repr(prompt))
        if both := [word for word in words if word in taken]:
            raise _Unsuitable("an answer is also a wrong answer", f"{prompt!r} + {both[0]!r}")
        pieces = self.tokenizer.pieces
        if long := [word for word in words if len(pieces(word)) != 1]:
            raise _Unsuitable("an answer isn't one token", f"{prompt!r} + {long[0]!r}")
        # A set stays whole where only some members merge with the prompt: GPT-2 has a token for 1750,
        # but 50 after 17 is still a later year.
        follows = (pieces(prompt + word) == pieces(prompt) + pieces(word) for word in words)
        if not (any(follows) if isinstance(rule, Each) else all(follows)):
            raise _Unsuitable("an answer merges with the end of the prompt", f"{prompt!r} + {words[0]!r}")
        return tuple(dict.fromkeys(words))

    def _members(self, rule: Each, lists: Lists, choice: Choice) -> list[str]:
        listed = self.vocabulary.lists[rule.source]
        start = listed.index(choice[rule.after]) + 1 if rule.after else 0
        kept = {id(entry) for entry in lists[rule.source]}
        source = rule.source
        return [rule.text.fill({source: entry}).text for entry in listed[start:] if id(entry) in kept]

    def _check_counterfactual(self, prompt: Filled, extents: Extents, other: Filled) -> None:
        pair = f"{prompt.text!r} and {other.text!r}"
        if other.text == prompt.text:
            raise _Unsuitable("the counterfactual equals the prompt", repr(prompt.text))
        if len(self.tokenizer.spans(other.text)) != len(self.tokenizer.spans(prompt.text)):
            raise _Unsuitable("the counterfactual has another token length", pair)
        others = self._extents(other)
        fewer, more = sorted((set(extents), set(others)), key=len)
        if not fewer <= more:
            raise _Unsuitable("the counterfactual's slots stand at other tokens", pair)

    def _extents(self, filled: Filled) -> Extents:
        at = self.tokenizer.token_at
        extents = tuple((at(filled.text, start), at(filled.text, end - 1)) for start, end in filled.spans)
        if any(before[1] >= after[0] for before, after in pairwise(extents)):
            raise _Unsuitable("two slots share a token", repr(filled.text))
        return extents


def _shuffled(total: int, rng: random.Random) -> Iterator[int]:
    """A lazy Fisher-Yates shuffle of range(total), which may be far too long to list."""
    moved: dict[int, int] = {}
    for i in range(total):
        j = rng.randrange(i, total)
        yield moved.get(j, j)
        moved[j] = moved.get(i, i)
