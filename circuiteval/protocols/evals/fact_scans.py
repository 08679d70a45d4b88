"""What the scans of facts, `consistency` and `boundary`, share: their facts, their flags' steps, and unknown facts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import note, note_set_aside, quoted
from circuiteval.core.schema import UserRows
from circuiteval.facts import NO_DOMAIN, ChatSettings, Fact, KeyedSettings, subject_in, subject_tokens, with_lead_in
from circuiteval.facts.circuit_prompts import FACTS_TASK, Phrasing, grouped_by_wording, phrasings_of
from circuiteval.facts.datasets import read_facts, source_of
from circuiteval.facts.matching import Matcher, is_part_of_answer, is_whole_name
from circuiteval.facts.tokens import check_facts
from circuiteval.prompts import MIN_GROUP
from circuiteval.protocols import Findings, RunContext, Sample
from circuiteval.protocols.evals.answers import Grader, own_answers
from circuiteval.results import Flag, SuggestedRun

PROMPTS_TO_DISCOVER = 2 * MIN_GROUP  # the fewest that `discover` takes, since it holds half of them out


class ScanSettings(ChatSettings, KeyedSettings):
    facts: UserRows | None
    confidently_wrong: float = Field(ge=0, le=1)


def checked_facts(context: RunContext, settings: ScanSettings) -> list[Fact]:
    """Read the scan's facts, and check that the model can be asked each of them."""
    source = source_of(settings.facts, "facts.jsonl")
    facts = read_facts(source, settings)
    check_facts(context.tokenizer, facts, source)
    return facts


def report_mean(findings: Findings, metric_id: str, values: pd.Series, why_none: str) -> None:
    """Report the mean of the values that aren't NaN. If they are indexed by `prompt`, `compare` can pair two scans."""
    defined = values.dropna()
    if len(defined):
        sample = Sample.of_texts(defined.index) if defined.index.name == "prompt" else None
        findings.mean(metric_id, defined.infer_objects().to_numpy(), sample)
    else:
        findings.undefined(metric_id, why_none)


def story_of(scan: str, key: object) -> str:
    """Return the `Flag.story` that links a scan's flag to its follow-ups' flags. A fact's key is its row."""
    return f"{scan}:{key}"


@dataclass
class FactFlags:
    """Flags a scan's facts, and makes the flags' next steps.

    A step is offered only if its command would meet the same case, so a step's method may return an empty list.
    """

    context: RunContext
    settings: ScanSettings
    findings: Findings
    facts: Sequence[Fact]
    known: Sequence[bool]  # for each fact
    _discoverable: dict[str, bool] = field(default_factory=dict)  # by domain

    @property
    def can_reread(self) -> bool:
        """Whether `discover` and `edit` would get the same facts, which they read from a file and ask without chat."""
        return not self.settings.chat and isinstance(self.settings.facts, str | None)

    def flag(self, fact: Fact, kind: str, text: str, steps: list[SuggestedRun]) -> None:
        self.findings.flags.append(Flag(text, kind, story=story_of(self.findings.protocol, fact.row), steps=steps))

    def report_unknown(self) -> None:
        """Report the share of facts that the model knows, and what it answers for the others."""
        given = [(fact, knows) for fact, knows in zip(self.facts, self.known, strict=True) if fact.answer]
        if lacking := len(self.facts) - len(given):
            note(f"{lacking} of {len(self.facts)} facts have no answer, so the model's own stands in, right or wrong.")
        if given:
            sample = Sample.of_texts(fact.prompt for fact, _ in given)
            self.findings.mean(f"{self.findings.protocol}.known", np.array([knows for _, knows in given]), sample)
        unknown = {fact.row: fact for fact, knows in given if not knows}
        if not unknown:
            return

        rows = self._ask_unknown(list(unknown.values()))
        # A wrong answer may only come from the subject's being the first token.
        again = [
            replace(fact, prompt=text)
            for fact in unknown.values()
            if rows[fact.row]["confidently_wrong"]
            and (text := with_lead_in(self.context.tokenizer, fact.prompt, fact.subject))
        ]
        table = pd.DataFrame((rows | self._ask_unknown(again)).values())
        self.findings.tables["unknown"] = table
        for _, row in table[table["confidently_wrong"]].sort_values("own_probability", ascending=False).iterrows():
            fact = unknown[row["row"]]
            own_answer = f"{quoted(row['own_answer'])} (p = {row['own_probability']:.2f})"
            text = f"{quoted(row['prompt'])} gives {own_answer}, not {quoted(fact.answer)}."
            trace = self.trace("Trace the model's own answer", row["prompt"], None, fact.subject, None)
            self.flag(fact, "Confidently wrong", text, trace + self.discover(fact) + self.edit(fact, row["prompt"]))
        if len(special := table[table["special_token"]]):
            note(
                f"For {len(special)} of the unknown facts the model writes a special token in place of an answer, as "
                f"in {quoted(special['completion'].iloc[0])}. It may need another way of asking: see chat and "
                "chat_args."
            )
        summary = f"{len(unknown)} of {len(self.facts)} facts are unknown to the model, and kept out of the means."
        note_set_aside(f"{summary} The table “unknown” lists them.", summary)

    def _ask_unknown(self, facts: Sequence[Fact]) -> dict[int, dict[str, Any]]:
        """Ask the facts, and return their rows of the table `unknown` by row number."""
        answers = own_answers(self.context, [fact.prompt for fact in facts], [fact.answer or "" for fact in facts])
        matcher = Matcher(self.facts)
        limit = self.settings.confidently_wrong
        rows = {}
        for fact, own in zip(facts, answers, strict=True):
            in_part = is_part_of_answer(fact, own.text) and is_whole_name(own.said, 0, len(own.text))
            mentioned = in_part or matcher.mentions(fact, own.said)
            rows[fact.row] = {
                "row": fact.row,
                "domain": fact.domain,
                "prompt": fact.prompt,
                "answer": fact.answer,
                "own_answer": own.text,
                "own_probability": own.probability,
                "completion": own.completion,
                "mentions_answer": mentioned,
                "confidently_wrong": own.probability > limit and not (mentioned or own.special),
                "special_token": own.special,
            }
        return rows

    def trace(
        self, text: str, prompt: str, answer: str | None, subject: str | None, anchor: str | None
    ) -> list[SuggestedRun]:
        case = {"prompt": prompt, "answer": answer, "subject": subject_in(prompt, subject), "anchor": anchor}
        return [SuggestedRun(text, "causal_trace", self._case_overrides(case))]

    def lens(self, fact: Fact) -> list[SuggestedRun]:
        case = {"prompt": fact.prompt, "answer": fact.answer}
        return [SuggestedRun("See at which layer the answer settles", "logit_lens", self._case_overrides(case))]

    def discover(self, fact: Fact) -> list[SuggestedRun]:
        if not (self.can_reread and fact.subject and fact.answer and fact.domain != NO_DOMAIN):
            return []
        if fact.domain not in self._discoverable:
            self._discoverable[fact.domain] = self._can_discover(fact.domain)
        if not self._discoverable[fact.domain]:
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
        known = [f for f in compress(self.facts, self.known) if f.domain == domain and f.subject and f.answer]
        phrasings = [each for fact in known for each in phrasings_of(self.context.tokenizer, fact)]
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
