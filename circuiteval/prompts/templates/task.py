"""A task: templates and word lists, from which balanced sets of distinct prompts are drawn. For each template:

1. Repair its spaces, and keep the words of each list whose token length fits (`adapting`).
2. Go through the ways to fill the prompt's slots in a seeded random order, which is made lazily (`filling`).
3. Draw the slots that only the counterfactual and the answers have, and tokenise. A draw that doesn't suit the
   tokenizer is refused, and counted by its reason.
4. Sort the rest by layout. The first layout to reach `n` prompts wins, and the template's other forms must match it.

That is for a task that says `align: false`. Otherwise words of any length are kept, and all layouts count as one.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

from circuiteval.core import InputError, Note, located, unknown
from circuiteval.core.seeds import named_generator
from circuiteval.models import Tokenizer
from circuiteval.prompts import ANY_LENGTHS, LEVELS, MIN_GROUP, LengthOptions, PromptSet, TokenizedPrompt
from circuiteval.prompts.prompt import fingerprint
from circuiteval.prompts.templates.adapting import fitting_words, repair_template
from circuiteval.prompts.templates.filling import RETRIES, Filler, TokenLayout, Unsuitable
from circuiteval.prompts.templates.template import Template, Vocabulary

USUAL_SIZE = 200
PATIENCE = 3000  # fruitless tries in a row after which a template is given up
WORDS_SHOWN = 8
OTHER_LAYOUT = "the tokens don't line up with the template's other prompts"


@dataclass(frozen=True)
class Counterfactual:
    """One of several ways to make a task's counterfactuals."""

    name: str
    description: str  # it follows "A prompt's counterfactual has"
    templates: tuple[Template, ...]


@dataclass(frozen=True)
class Task:
    name: str
    description: str
    version: str
    vocabulary: Vocabulary
    templates: tuple[Template, ...]
    built_in: bool = False  # it lists spare words on purpose, so which of them were dropped is no news
    counterfactuals: tuple[Counterfactual, ...] = ()  # where it offers a choice
    length_options: LengthOptions = ANY_LENGTHS
    counterfactual: Counterfactual | None = None  # the one that `templates` have
    per_template: int = MIN_GROUP  # where a draw can't give each template so many prompts, it uses fewer templates
    excluded: frozenset[str] = frozenset()  # the fingerprints of prompts that it never draws

    def with_counterfactual(self, name: str | None) -> "Task":
        """Return the task with the counterfactual of this name. None leaves it as it is."""
        offered = {each.name: each for each in self.counterfactuals}
        if name is None:
            return self
        if name not in offered:
            raise unknown("prompts.counterfactual", name, offered)
        return replace(self, templates=offered[name].templates, counterfactual=offered[name])

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(level for level in LEVELS if any(t.difficulty == level for t in self.templates))

    @property
    def common_positions(self) -> set[str]:
        """The positions that its templates of every level have: by name, and as the token after a named one."""
        texts = [form.prompt for template in self.templates for form in template.forms]
        names = set.intersection(*(set(text.positions) for text in texts))
        at_the_end = {text.positions[-1] for text in texts if not isinstance(text.parts[-1], str)}
        return names | {f"{name}+1" for name in names - at_the_end}

    @property
    def default_size(self) -> int:
        """How many prompts a run draws unless it is told: enough to use every one of a user's templates."""
        return USUAL_SIZE if self.built_in else max(USUAL_SIZE, self.per_template * len(self._templates_of(None)))

    def draw(self, tokenizer: Tokenizer, n: int, seed: int, level: str | None = None) -> PromptSet:
        """Draw `n` distinct prompts of a difficulty: by default the easy one, or all if there are none."""
        if n < MIN_GROUP:
            raise InputError(f"A mean over {n} prompts ablates too little. Set prompts.n to {MIN_GROUP} or more.")
        offered = self._templates_of(level)
        templates = _enough_for_groups(offered, n // self.per_template, seed)
        sampler = TemplateSampler(self, tokenizer, seed)
        with located(f"Can't draw {n} {'fresh prompts' if self.excluded else 'prompts'} from {self.name!r}"):
            drawn = [sampler.draw(t, len(range(i, n, len(templates))), i) for i, t in enumerate(templates[:n])]
        items = [drawn[i % len(templates)][i // len(templates)] for i in range(n)]
        quiet = self.built_in and not (self.length_options.multi_token or self.length_options.align)
        notes = [] if quiet else sampler.notes()
        if len(templates) < len(offered) and (not self.built_in or self.per_template > MIN_GROUP):
            used = (
                f"{len(templates)} of the {len(offered)} templates were used, so that each has {self.per_template} "
                f"prompts for its means. Drawing {self.per_template * len(offered)} prompts uses them all."
            )
            notes.append(Note(used))
        numbered = (replace(item, prompt=replace(item.prompt, row=row)) for row, item in enumerate(items, 1))
        return PromptSet(numbered, notes)

    def _templates_of(self, level: str | None) -> list[Template]:
        if level is None and self.levels:
            level = LEVELS[0]
        templates = [template for template in self.templates if template.difficulty == level]
        if not templates:
            raise InputError(f"{self.name!r} has no {level} templates. Give some `difficulty: {level}`.")
        return templates


class TemplateSampler:
    """Draws from the templates of one task, and never gives a prompt twice."""

    def __init__(self, task: Task, tokenizer: Tokenizer, seed: int) -> None:
        self.task = task
        self.tokenizer = tokenizer
        self.seed = seed
        self.word_length = cache(lambda word: len(tokenizer.pieces(word)))
        self.given: set[str] = set()
        self.repaired: dict[str, list[str]] = {}  # what was done, to the templates that it was done to
        self.dropped: dict[str, dict[str, None]] = {}  # list to its dropped entries, in order
        self.refusals: Counter[str] = Counter()
        self.examples: dict[str, str] = {}

    def draw(self, template: Template, n: int, first_form: int) -> list[TokenizedPrompt]:
        """Draw `n` prompts with one token layout. They take the forms in turn, from `first_form` on."""
        vocabulary = self.task.vocabulary
        options = self.task.length_options
        template, said = repair_template(template, vocabulary, self.tokenizer)
        for note in said:
            self.repaired.setdefault(note, []).append(template.name)
        lists = fitting_words(template, vocabulary, self.tokenizer, self.word_length, options)
        for name, entries in vocabulary.lists.items():
            kept = {id(entry) for entry in lists[name]}
            for entry in entries:
                if id(entry) not in kept:
                    self.dropped.setdefault(name, {})["/".join(entry.values())] = None
        turns = [(first_form + i) % len(template.forms) for i in range(n)]
        layout: TokenLayout | None = None
        drawn = {}
        for turn, count in Counter(turns).items():
            rng = named_generator(self.seed, template.name, turn)
            filler = Filler(template, template.forms[turn], vocabulary, lists, self.tokenizer, options, rng)
            layout, items = self._draw_form(filler, count, layout)
            self.given.update(item.prompt.text for item in items)
            drawn[turn] = iter(items)
        return [next(drawn[turn]) for turn in turns]

    def notes(self) -> list[Note]:
        """Return the notes on what was repaired, dropped and replaced in the draws so far."""
        notes = [Note(f"{note}: template {_some(names)}.") for note, names in self.repaired.items()]
        for name, words in self.dropped.items():
            some = f"{len(words)} of the {len(self.task.vocabulary.lists[name])} entries of list {name!r}"
            dropped = f"{some} were dropped from templates in which their token length doesn't fit"
            notes.append(Note.set_aside(f"{dropped}: {_some(list(words))}.", f"{dropped}."))
        for reason, count in self.refusals.items():
            notes.append(Note(f"{count} draws were replaced because {reason} ({self.examples[reason]})."))
        return notes

    def _draw_form(
        self, filler: Filler, n: int, layout: TokenLayout | None
    ) -> tuple[TokenLayout, list[TokenizedPrompt]]:
        found: dict[TokenLayout, dict[str, TokenizedPrompt]] = {}
        refusals: Counter[str] = Counter()
        examples: dict[str, str] = {}
        misses = 0
        for choice in filler.choices():
            misses += 1
            if misses > PATIENCE:
                break
            prompt = filler.form.prompt.fill(choice)
            if prompt.text in self.given or not filler.is_distinct(choice):
                continue
            if self.task.excluded and fingerprint(prompt.text) in self.task.excluded:
                misses -= 1  # there are only so many, and the same seed meets them all first
                continue
            try:
                filler.check_prompt(prompt, choice)
                misses += RETRIES * bool(filler.hidden)
                own, item = filler.complete(prompt, choice)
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
        commonest = [f"because {reason} ({examples[reason]})." for reason, _ in refusals.most_common(1)]
        raise _too_few(filler, max(map(len, found.values()), default=0), n, *commonest)


def _enough_for_groups(templates: list[Template], most: int, seed: int) -> list[Template]:
    """Choose whole families at random, with at most `most` templates in all, but at least one family."""
    sizes = Counter(template.family for template in templates)
    kept: dict[str, int] = {}
    for family in named_generator(seed, "families").sample(list(sizes), len(sizes)):
        if not kept or sum(kept.values()) + sizes[family] <= most:
            kept[family] = sizes[family]
    return [template for template in templates if template.family in kept]


def _some(words: list[str]) -> str:
    return ", ".join(words[:WORDS_SHOWN]) + (" and more" if len(words) > WORDS_SHOWN else "")


def _too_few(filler: Filler, found: int, n: int, because: str = "") -> InputError:
    gives = f"template {filler.template.name!r} gives"
    if because and not found:
        return InputError(f"{gives} none under this tokenizer, {because} Change the template, its words or the model.")
    alike = "" if filler.length_options.align else " of one token length"
    per = " per variant" if len(filler.template.forms) > 1 else ""
    why = f" Others were refused {because}" if because else ""
    return InputError(
        f"{gives} only {found} distinct prompts{alike}{per}, and {n} are needed.{why} Lower prompts.n, or add words."
    )
