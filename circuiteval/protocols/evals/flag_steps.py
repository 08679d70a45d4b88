"""The next steps that a flagged fact offers. A step is offered only if its command would meet the same case."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from circuiteval.core import quoted
from circuiteval.facts.circuit_prompts import FACTS_TASK, Phrasing, grouped_by_wording, phrasings_of
from circuiteval.facts.phrases import subject_in
from circuiteval.facts.records import NO_DOMAIN, Fact
from circuiteval.facts.tokens import subject_tokens
from circuiteval.prompts import MIN_GROUP
from circuiteval.protocols import RunContext
from circuiteval.protocols.evals.answers import Grader
from circuiteval.protocols.evals.fact_scans import ScanSettings
from circuiteval.results import SuggestedRun

PROMPTS_TO_DISCOVER = 2 * MIN_GROUP  # the fewest that `discover` takes, since it holds half of them out


def story_of(scan: str, key: object) -> str:
    """Return the `Flag.story` that links a scan's flag to its follow-ups' flags. A fact's key is its row."""
    return f"{scan}:{key}"


class FactSteps:
    """Makes the steps for a scan's flags. Each method returns a list of one step, or of none if it can't be offered."""

    def __init__(self, context: RunContext, settings: ScanSettings, known: Sequence[Fact]) -> None:
        self.context = context
        self.settings = settings
        # `discover` and `edit` read the facts again from a file, and ask them as plain text.
        self.can_reread = not settings.chat and isinstance(settings.facts, str | None)
        self.known: dict[str, list[Fact]] = defaultdict(list)
        for fact in known:
            if fact.subject and fact.answer and fact.domain != NO_DOMAIN:
                self.known[fact.domain].append(fact)
        self.can_discover = cache(self._can_discover)

    def trace(
        self, text: str, prompt: str, answer: str | None, subject: str | None, anchor: str | None
    ) -> list[SuggestedRun]:
        case = {"prompt": prompt, "answer": answer, "subject": subject_in(prompt, subject), "anchor": anchor}
        return [SuggestedRun(text, "causal_trace", self._case_overrides(case))]

    def lens(self, fact: Fact) -> list[SuggestedRun]:
        case = {"prompt": fact.prompt, "answer": fact.answer}
        return [SuggestedRun("See at which layer the answer settles", "logit_lens", self._case_overrides(case))]

    def discover(self, fact: Fact) -> list[SuggestedRun]:
        if not (self.can_reread and fact.subject and fact.answer and self.can_discover(fact.domain)):
            return []
        overrides = {"prompts": FACTS_TASK, "prompts.domain": fact.domain, **self._file_overrides("prompts", "path")}
        return [SuggestedRun(f"Find the circuit for the domain {quoted(fact.domain)}", "discover", overrides)]

    def edit(self, fact: Fact, prompt: str) -> list[SuggestedRun]:
        """Offer an edit of a phrasing after which the model gives a wrong answer."""
        if not (self.can_reread and fact.answer and subject_in(prompt, fact.subject)):
            return []
        # An edit at the very first token would hit the attention sink.
        if subject_tokens(self.context.tokenizer, prompt, fact.subject) == (0,):
            return []
        overrides = {"protocol.prompt": prompt, "protocol.subject": fact.subject, "protocol.answer": fact.answer}
        overrides |= self._file_overrides("protocol", "facts")
        return [SuggestedRun(f"Edit the weights to give {quoted(fact.answer)}", "edit", overrides)]

    def _can_discover(self, domain: str) -> bool:
        """Return whether `prompts=facts` would make enough prompts of this domain."""
        grader = Grader(self.context)
        phrasings = [each for fact in self.known[domain] for each in phrasings_of(self.context.tokenizer, fact)]
        found = 0
        for group in (each for each in grouped_by_wording(phrasings).values() if len(each) > 1):
            right: list[Phrasing] = []
            # A few at a time, since a large domain has enough long before its end.
            for start in range(0, len(group), PROMPTS_TO_DISCOVER):
                right += grader.right_phrasings(group[start : start + PROMPTS_TO_DISCOVER])
                with_partner = len(right) if len({each.fact.answer for each in right}) > 1 else 0
                if found + with_partner >= PROMPTS_TO_DISCOVER:
                    return True
            found += with_partner
        return False

    def _case_overrides(self, case: dict[str, Any]) -> dict[str, Any]:
        chat = self.settings.chat_settings.model_dump() if self.settings.chat else {}
        return {f"protocol.{key}": value for key, value in (case | chat).items()}

    def _file_overrides(self, group: str, path_key: str) -> dict[str, Any]:
        given = {path_key: self.settings.facts, **self.settings.model_dump(include={"columns", "split", "encoding"})}
        return {f"{group}.{key}": value for key, value in given.items() if value is not None}
