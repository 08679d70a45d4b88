"""A task: templates and word lists, from which balanced prompt sets are drawn."""

from collections import Counter
from dataclasses import dataclass, replace

from circuiteval.core import InputError, Note, located, unknown
from circuiteval.core.seeds import named_generator
from circuiteval.models import Tokenizer
from circuiteval.prompts import LEVELS, MIN_GROUP, PromptSet
from circuiteval.prompts.templates.drawing import TemplateSampler
from circuiteval.prompts.templates.template import Template, Vocabulary
from circuiteval.prompts.uneven import TAKEN, Uneven

USUAL_SIZE = 200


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
    counterfactual: Counterfactual | None = None  # the one that `templates` have
    per_template: int = MIN_GROUP  # where a draw can't give each template so many prompts, it uses fewer templates
    excluded: frozenset[str] = frozenset()  # the fingerprints of prompts that it never draws
    uneven: Uneven = TAKEN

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
    def default_size(self) -> int:
        """How many prompts a run draws unless it is told: enough to use every one of a user's templates."""
        return USUAL_SIZE if self.built_in else max(USUAL_SIZE, self.per_template * len(self._templates_of(None)))

    def draw(self, tokenizer: Tokenizer, n: int, seed: int, level: str | None = None) -> PromptSet:
        """Draw `n` distinct prompts of a difficulty: by default the easy one, or all if there are none."""
        if n < MIN_GROUP:
            raise InputError(f"A mean over {n} prompts ablates too little. Set prompts.n to {MIN_GROUP} or more.")
        offered = self._templates_of(level)
        templates = _enough_for_groups(offered, n // self.per_template, seed)
        sampler = TemplateSampler(self.vocabulary, tokenizer, seed, self.excluded, self.uneven)
        with located(f"Can't draw {n} {'fresh prompts' if self.excluded else 'prompts'} from {self.name!r}"):
            drawn = [sampler.draw(t, len(range(i, n, len(templates))), i) for i, t in enumerate(templates[:n])]
        items = [drawn[i % len(templates)][i // len(templates)] for i in range(n)]
        quiet = self.built_in and not (self.uneven.multi_token or self.uneven.align)
        notes = [] if quiet else sampler.notes()
        if len(templates) < len(offered) and (not self.built_in or self.per_template > MIN_GROUP):
            used = (
                f"{len(templates)} of the {len(offered)} templates were used, so that each has "
                f"{self.per_template} prompts for its means. Drawing {self.per_template * len(offered)} prompts uses "
                "them all."
            )
            notes.append(Note(used))
        return PromptSet(
            (replace(item, prompt=replace(item.prompt, row=row)) for row, item in enumerate(items, 1)),
            notes,
        )

    def _templates_of(self, level: str | None) -> list[Template]:
        if level is None and self.levels:
            level = LEVELS[0]
        templates = [template for template in self.templates if template.difficulty == level]
        if not templates:
            raise InputError(f"{self.name!r} has no {level} templates. Give some `difficulty: {level}`.")
        return templates


def _enough_for_groups(templates: list[Template], most: int, seed: int) -> list[Template]:
    """Choose whole families at random, with at most `most` templates in all, but at least one family."""
    sizes = Counter(template.family for template in templates)
    kept: dict[str, int] = {}
    for family in named_generator(seed, "families").sample(list(sizes), len(sizes)):
        if not kept or sum(kept.values()) + sizes[family] <= most:
            kept[family] = sizes[family]
    return [template for template in templates if template.family in kept]
