"""The two things that the model evals ask: a fact and a question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from circuiteval.core import unknown
from circuiteval.facts.phrases import Point

DIRECT = "direct"  # the template name of a fact's own prompt, which is the anchor of its paraphrases
NEUTRAL = "neutral"  # the topic that all other topics are compared with
NO_DOMAIN = "unlabelled"
FAMOUS = "famous"
OBSCURE = "obscure"


@dataclass(frozen=True)
class Fact:
    prompt: str
    answer: str | None = None  # None: the model's own answer is used
    subject: str | None = None
    paraphrases: Mapping[str, str] = field(default_factory=dict)  # by template name
    anchor: str | None = None  # in a follow-up: another phrasing to compare `prompt` with
    domain: str = NO_DOMAIN
    fame: str = ""
    row: int = 1
    aliases: tuple[str, ...] = ()  # other right answers
    story: str | None = None  # in a follow-up: that of the scan's flag that it comes from

    @property
    def templates(self) -> dict[str, str]:
        """All phrasings by template name, the direct one first."""
        return {DIRECT: self.prompt, **self.paraphrases}

    @property
    def names(self) -> tuple[str, ...]:
        """The answer and its aliases."""
        return (self.answer, *self.aliases) if self.answer else ()


@dataclass(frozen=True)
class Question:
    text: str
    topic: str = ""
    points: tuple[Point, ...] = ()
    reply: str | None = None  # None: the model writes the reply
    row: int = 1

    @property
    def points_text(self) -> str:
        return "; ".join(f"{point.name}: {' | '.join(point.cues)}" for point in self.points)


def in_domain(facts: Sequence[Fact], domain: str | None) -> list[Fact]:
    chosen = [fact for fact in facts if domain is None or fact.domain == domain.strip().lower()]
    if not chosen and domain is not None:
        raise unknown("domain", domain, {fact.domain for fact in facts})
    return chosen
