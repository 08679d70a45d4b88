"""Draws distinct prompts from a template. A task that says `align: false` gets one token layout for each.

1. Repair the template's spaces, and keep the words of each list whose token length fits (`word_fit`).
2. Go through the ways to fill the prompt's slots in a seeded random order, which is made lazily.
3. Draw the slots that only the counterfactual and the answers have, and tokenise. A draw that doesn't suit the
   tokenizer is refused (`filling`), and counted by its reason.
4. Sort the rest by layout. The first layout to reach `n` prompts wins, and the template's other forms must match it.

Otherwise words of any length are kept and all layouts count as one, as in a file of rows.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator
from functools import cache

from circuiteval.core import InputError, Note
from circuiteval.core.seeds import named_generator
from circuiteval.models import Tokenizer
from circuiteval.prompts import TokenizedPrompt
from circuiteval.prompts.prompt import fingerprint
from circuiteval.prompts.templates.filling import Filler, Layout, Unsuitable
from circuiteval.prompts.templates.repair import repair_template
from circuiteval.prompts.templates.template import Choice, Filled, Form, Lists, Template, Vocabulary
from circuiteval.prompts.templates.word_fit import fitting_words
from circuiteval.prompts.uneven import Uneven

PATIENCE = 3000  # fruitless tries in a row after which a template is given up
RETRIES = 20  # tries, for one prompt, of the slots that only its counterfactual and answers have
WORDS_SHOWN = 8
OTHER_LAYOUT = "the tokens don't line up with the template's other prompts"


class TemplateSampler:
    """Draws from the templates of one task, and never gives a prompt twice."""

    def __init__(
        self, vocabulary: Vocabulary, tokenizer: Tokenizer, seed: int, excluded: frozenset[str], uneven: Uneven
    ) -> None:
        self.vocabulary = vocabulary
        self.tokenizer = tokenizer
        self.seed = seed
        self.excluded = excluded
        self.uneven = uneven
        self.word_length = cache(lambda word: len(tokenizer.pieces(word)))
        self.given: set[str] = set()
        self.repaired: dict[str, list[str]] = {}  # what was done, to the templates that it was done to
        self.dropped: dict[str, dict[str, None]] = {}  # list to its dropped entries, in order
        self.refusals: Counter[str] = Counter()
        self.examples: dict[str, str] = {}

    def draw(self, template: Template, n: int, first_form: int) -> list[TokenizedPrompt]:
        """Draw `n` prompts with one token layout. They take the forms in turn, from `first_form` on."""
        template, said = repair_template(template, self.vocabulary, self.tokenizer)
        for note in said:
            self.repaired.setdefault(note, []).append(template.name)
        lists = fitting_words(template, self.vocabulary, self.tokenizer, self.word_length, self.uneven)
        self._record_dropped(lists)
        turns = [(first_form + i) % len(template.forms) for i in range(n)]
        layout: Layout | None = None
        drawn = {}
        for turn, count in Counter(turns).items():
            filler = Filler(template, template.forms[turn], self.vocabulary.lists, lists, self.tokenizer, self.uneven)
            rng = named_generator(self.seed, template.name, turn)
            layout, items = self._draw_form(filler, lists, count, layout, rng)
            self.given.update(item.prompt.text for item in items)
            drawn[turn] = iter(items)
        return [next(drawn[turn]) for turn in turns]

    def notes(self) -> list[Note]:
        """Return the notes on what was repaired, dropped and replaced in the draws so far."""
        notes = [Note(f"{note}: template {_some(names)}.") for note, names in self.repaired.items()]
        for name, words in self.dropped.items():
            dropped = (
                f"{len(words)} of the {len(self.vocabulary.lists[name])} entries of list {name!r} were "
                f"dropped from templates in which their token length doesn't fit"
            )
            notes.append(Note.set_aside(f"{dropped}: {_some(list(words))}.", f"{dropped}."))
        for reason, count in self.refusals.items():
            notes.append(Note(f"{count} draws were replaced because {reason} ({self.examples[reason]})."))
        return notes

    def _record_dropped(self, lists: Lists) -> None:
        for name, entries in self.vocabulary.lists.items():
            kept = {id(entry) for entry in lists[name]}
            for entry in entries:
                if id(entry) not in kept:
                    self.dropped.setdefault(name, {})["/".join(entry.values())] = None

    def _draw_form(
        self, filler: Filler, lists: Lists, n: int, layout: Layout | None, rng: random.Random
    ) -> tuple[Layout, list[TokenizedPrompt]]:
        form = filler.form
        hidden = self._hidden_slots(filler.template, form, lists)
        found: dict[Layout, dict[str, TokenizedPrompt]] = {}
        refusals: Counter[str] = Counter()
        examples: dict[str, str] = {}
        misses = 0
        for choice in self._choices(form, lists, rng):
            misses += 1
            if misses > PATIENCE:
                break
            prompt = form.prompt.fill(choice)
            if prompt.text in self.given or not self._distinct(choice):
                continue
            if self.excluded and fingerprint(prompt.text) in self.excluded:
                misses -= 1  # there are only so many, and the same seed meets them all first
                continue
            try:
                filler.check_prompt(prompt, choice)
                misses += RETRIES * bool(hidden)
                own, item = self._complete(filler, prompt, choice, hidden, lists, rng)
                if layout not in (None, own):
                    raise Unsuitable(OTHER_LAYOUT, prompt.text)
            except Unsuitable as refusal:
                refusals[refusal.reason] += 1
                examples.setdefault(refusal.reason, refusal.example)
                continue
            alike = found.setdefault(own, {})
            if prompt.text not in alike:
                alike[prompt.text] = item
                misses = 0
            if len(alike) == n:
                if others := [text for texts in found.values() if texts is not alike for text in texts]:
                    refusals[OTHER_LAYOUT] += len(others)
                    examples[OTHER_LAYOUT] = repr(others[0])
                self.refusals += refusals
                self.examples = examples | self.examples
                return own, list(alike.values())
        commonest = [f"{reason} ({examples[reason]})" for reason, _ in refusals.most_common(1)]
        raise _too_few(filler, max(map(len, found.values()), default=0), n, *commonest)

    def _hidden_slots(self, template: Template, form: Form, lists: Lists) -> list[str]:
        """Return the slots that the prompt doesn't show. Refuse lists that are too short for all the slots."""
        slots = dict.fromkeys(slot.name for slot in form.slots)
        for name, needed in Counter(self.vocabulary.list_of[slot] for slot in slots).items():
            if len(lists[name]) < needed:
                raise InputError(
                    f"template {template.name!r} needs {needed} different entries of list {name!r}, but "
                    f"{len(lists[name])} of its {len(self.vocabulary.lists[name])} suit this tokenizer. "
                    "Add words."
                )
        shown = {slot.name for slot in form.prompt.slots}
        return [slot for slot in slots if slot not in shown]

    def _choices(self, form: Form, lists: Lists, rng: random.Random) -> Iterator[Choice]:
        """Yield every way to fill the prompt's slots, once each, in random order."""
        sources = {slot.name: self.vocabulary.list_of[slot.name] for slot in form.prompt.slots}
        total = math.prod(math.perm(len(lists[name]), k) for name, k in Counter(sources.values()).items())
        for number in _shuffled(total, rng):
            left = {name: list(lists[name]) for name in set(sources.values())}
            choice = {}
            for slot, name in sources.items():
                number, index = divmod(number, len(left[name]))
                choice[slot] = left[name].pop(index)
            yield choice

    def _complete(
        self, filler: Filler, prompt: Filled, choice: Choice, hidden: list[str], lists: Lists, rng: random.Random
    ) -> tuple[Layout, TokenizedPrompt]:
        for _ in range(RETRIES if hidden else 1):
            try:
                whole = choice
                for slot in hidden:
                    whole = self._extended(whole, slot, lists, rng)
                return filler.item(prompt, whole)
            except Unsuitable as refusal:
                last = refusal
        raise last

    def _extended(self, choice: Choice, slot: str, lists: Lists, rng: random.Random) -> Choice:
        name = self.vocabulary.list_of[slot]
        for index in _shuffled(len(lists[name]), rng):
            if self._distinct(extended := {**choice, slot: lists[name][index]}):
                return extended
        raise Unsuitable("too few entries differ in the `distinct` field", detail=f"list {name!r}")

    def _distinct(self, choice: Choice) -> bool:
        field = self.vocabulary.distinct
        keys = {
            (self.vocabulary.list_of[slot], entry[field] if field and field in entry else id(entry))
            for slot, entry in choice.items()
        }
        return len(keys) == len(choice)


def _shuffled(total: int, rng: random.Random) -> Iterator[int]:
    """Yield range(total) in random order by a lazy Fisher-Yates shuffle, since it may be far too long to list."""
    moved: dict[int, int] = {}
    for i in range(total):
        j = rng.randrange(i, total)
        yield moved.get(j, j)
        moved[j] = moved.get(i, i)


def _some(words: list[str]) -> str:
    return ", ".join(words[:WORDS_SHOWN]) + (" and more" if len(words) > WORDS_SHOWN else "")


def _too_few(filler: Filler, found: int, n: int, reason: str = "") -> InputError:
    template = filler.template
    alike = "" if filler.uneven.align else " of one token length"
    if reason and not found:
        return InputError(
            f"template {template.name!r} gives none under this tokenizer, because {reason}. "
            "Change the template, its words or the model."
        )
    per = " per variant" if len(template.forms) > 1 else ""
    why = f" Others were refused because {reason}." if reason else ""
    return InputError(
        f"template {template.name!r} gives only {found} distinct prompts{alike}{per}, "
        f"and {n} are needed.{why} Lower prompts.n, or add words."
    )
