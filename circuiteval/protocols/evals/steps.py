"""What to run next on a flagged fact. A step whose command wouldn't meet the same case isn't offered."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from circuiteval.prompts import MIN_GROUP
from circuiteval.protocols.evals.datasets import NO_DOMAIN, Fact
from circuiteval.protocols.evals.phrases import subject_spans
from circuiteval.protocols.evals.settings import ScanSettings
from circuiteval.results import Step


def story_of(scan: str, key: object) -> str:
    """What a scan's flag shares with its follow-ups' flags. A fact's key is its row."""
    return f"{scan}:{key}"


class Steps:
    def __init__(self, settings: ScanSettings, known: Sequence[Fact]) -> None:
        self.settings = settings
        # `discover` and `edit` read the facts again, from a file, and ask them as plain text.
        self.can_reread = not settings.chat and isinstance(settings.facts, str | None)
        by_domain = defaultdict(list)
        for fact in known:
            if fact.subject and fact.answer and fact.domain != NO_DOMAIN:
                by_domain[fact.domain].append(fact)
        self.searchable = {domain for domain, facts in by_domain.items() if _enough_to_search(facts)}

    def trace(self, text: str, prompt: str, answer: str | None, subject: str | None, anchor: str | None) -> list[Step]:
        case = {"prompt": prompt, "answer": answer, "subject": subject_in(prompt, subject), "anchor": anchor}
        return [Step(text, "causal_trace", self._asked(case))]

    def lens(self, fact: Fact) -> list[Step]:
        case = {"prompt": fact.prompt, "answer": fact.answer}
        return [Step("See at which layer the answer settles", "logit_lens", self._asked(case))]

    def discover(self, fact: Fact) -> list[Step]:
        if not (self.can_reread and fact.subject and fact.answer and fact.domain in self.searchable):
            return []
        overrides = {"prompts": "facts", "prompts.domain": fact.domain, **self._file("prompts", "path")}
        return [Step(f"Find the circuit for the domain {fact.domain!r}", "discover", overrides)]

    def edit(self, fact: Fact, prompt: str) -> list[Step]:
        """For a phrasing under which the model gives a wrong answer."""
        if not (self.can_reread and fact.answer and subject_in(prompt, fact.subject)):
            return []
        case = {"protocol.prompt": prompt, "protocol.subject": fact.subject, "protocol.answer": fact.answer}
        return [Step(f"Edit the weights to give {fact.answer!r}", "edit", case | self._file("protocol", "facts"))]

    def _asked(self, case: dict[str, Any]) -> dict[str, Any]:
        chat = self.settings.asking.model_dump() if self.settings.chat else {}
        return {f"protocol.{key}": value for key, value in (case | chat).items()}

    def _file(self, group: str, path_key: str) -> dict[str, Any]:
        given = {path_key: self.settings.facts, "columns": self.settings.columns, "split": self.settings.split}
        return {f"{group}.{key}": value for key, value in given.items() if value is not None}


def subject_in(prompt: str, subject: str | None) -> str | None:
    """The subject, if this phrasing has it."""
    return subject if subject and subject_spans(prompt, subject) else None


def _enough_to_search(facts: Sequence[Fact]) -> bool:
    """A counterfactual needs another answer, and `discover` needs a group of prompts on each side of its split."""
    prompts = sum(len(fact.templates) for fact in facts)
    return len(facts) >= MIN_GROUP and len({fact.answer for fact in facts}) > 1 and prompts >= 2 * MIN_GROUP
