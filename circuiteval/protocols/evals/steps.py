"""What to run next on a flagged fact. A step whose command wouldn't meet the same case isn't offered."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from circuiteval.core import quoted
from circuiteval.engine import analyses
from circuiteval.facts.datasets import NO_DOMAIN, Fact
from circuiteval.facts.phrases import subject_spans
from circuiteval.facts.tokens import subject_tokens
from circuiteval.prompts import MIN_GROUP
from circuiteval.protocols import RunContext
from circuiteval.protocols.evals.answers import Answers
from circuiteval.protocols.evals.settings import ScanSettings
from circuiteval.results import Step

SEARCHED_PROMPTS = 2 * MIN_GROUP  # the fewest for `discover`, which holds half of them out


def story_of(scan: str, key: object) -> str:
    """What a scan's flag shares with its follow-ups' flags. A fact's key is its row."""
    return f"{scan}:{key}"


class Steps:
    def __init__(self, context: RunContext, settings: ScanSettings, known: Sequence[Fact]) -> None:
        self.context, self.settings = context, settings
        # `discover` and `edit` read the facts again, from a file, and ask them as plain text.
        self.can_reread = not settings.chat and isinstance(settings.facts, str | None)
        self.known: dict[str, list[Fact]] = defaultdict(list)
        for fact in known:
            if fact.subject and fact.answer and fact.domain != NO_DOMAIN:
                self.known[fact.domain].append(fact)
        self.can_search = cache(self._can_search)

    def trace(self, text: str, prompt: str, answer: str | None, subject: str | None, anchor: str | None) -> list[Step]:
        case = {"prompt": prompt, "answer": answer, "subject": subject_in(prompt, subject), "anchor": anchor}
        return [Step(text, "causal_trace", self._asked(case))]

    def lens(self, fact: Fact) -> list[Step]:
        case = {"prompt": fact.prompt, "answer": fact.answer}
        return [Step("See at which layer the answer settles", "logit_lens", self._asked(case))]

    def discover(self, fact: Fact) -> list[Step]:
        if not (self.can_reread and fact.subject and fact.answer and self.can_search(fact.domain)):
            return []
        overrides = {"prompts": "facts", "prompts.domain": fact.domain, **self._file("prompts", "path")}
        return [Step(f"Find the circuit for the domain {quoted(fact.domain)}", "discover", overrides)]

    def edit(self, fact: Fact, prompt: str) -> list[Step]:
        """For a phrasing under which the model gives a wrong answer."""
        if not (self.can_reread and fact.answer and subject_in(prompt, fact.subject)):
            return []
        # An edit at the very first token would hit the attention sink.
        if subject_tokens(self.context.tokenizer, prompt, fact.subject) == (0,):
            return []
        case = {"protocol.prompt": prompt, "protocol.subject": fact.subject, "protocol.answer": fact.answer}
        return [Step(f"Edit the weights to give {quoted(fact.answer)}", "edit", case | self._file("protocol", "facts"))]

    def _can_search(self, domain: str) -> bool:
        """Whether enough phrasings are right, each beside one in the same words that has another answer."""
        by_wording = defaultdict(list)
        for fact in self.known[domain]:
            for text in dict.fromkeys(fact.templates.values()):
                if spans := subject_spans(text, fact.subject or ""):
                    by_wording[text[: spans[0][0]], text[spans[-1][1] :]].append((fact, text))
        answers, found = Answers(self.context, []), 0
        for alike in (each for each in by_wording.values() if len(each) > 1):
            right: list[str | None] = []
            # A few at a time, since a large domain has enough long before its end.
            for start in range(0, len(alike), SEARCHED_PROMPTS):
                some = alike[start : start + SEARCHED_PROMPTS]
                scores = analyses.scoring.score(self.context.engine, [[answers.completion(*each)] for each in some])
                right += [
                    f.answer
                    for (f, _), (score,) in zip(some, scores, strict=True)
                    if answers.name_given(f, score) == f.answer
                ]
                if len(set(right)) > 1 and found + len(right) >= SEARCHED_PROMPTS:
                    return True
            found += len(right) if len(set(right)) > 1 else 0
        return False

    def _asked(self, case: dict[str, Any]) -> dict[str, Any]:
        chat = self.settings.asking.model_dump() if self.settings.chat else {}
        return {f"protocol.{key}": value for key, value in (case | chat).items()}

    def _file(self, group: str, path_key: str) -> dict[str, Any]:
        given = {path_key: self.settings.facts, **self.settings.model_dump(include={"columns", "split", "encoding"})}
        return {f"{group}.{key}": value for key, value in given.items() if value is not None}


def subject_in(prompt: str, subject: str | None) -> str | None:
    """The subject, if this phrasing has it."""
    return subject if subject and subject_spans(prompt, subject) else None
