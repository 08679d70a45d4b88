"""What the scans of facts, `consistency` and `boundary`, share: their facts, their flags, and the check by fame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import note, note_set_aside, quoted
from circuiteval.core.schema import UserRows
from circuiteval.facts import FAMOUS, NO_DOMAIN, OBSCURE, Fact, KeyedSettings, read_facts, source_of, subject_in
from circuiteval.facts.circuit_prompts import FACTS_TASK, Phrasing, grouped_by_wording, phrasings_of
from circuiteval.facts.matching import is_part_of_answer, is_whole_name
from circuiteval.facts.tokens import ChatSettings, check_facts, subject_tokens, with_lead_in
from circuiteval.prompts import MIN_GROUP
from circuiteval.protocols import Findings, RunContext
from circuiteval.protocols.evals.answers import Grader, own_answers, with_chat
from circuiteval.results import Flag, SuggestedRun
from circuiteval.stats import Resample, Sample, ratio, with_interval

PROMPTS_TO_DISCOVER = 2 * MIN_GROUP  # the fewest that `discover` takes, since it holds half of them out
FEWEST = 2  # of both famous and obscure facts, since one fact alone would be in every resample


class ScanSettings(ChatSettings, KeyedSettings):
    facts: UserRows | None
    confidently_wrong: float = Field(ge=0, le=1)


def checked_facts(context: RunContext, settings: ScanSettings) -> list[Fact]:
    source = source_of(settings.facts, "facts.jsonl")
    facts = read_facts(source, settings)
    check_facts(context.tokenizer, facts, source)
    return facts


def report_mean(findings: Findings, metric_id: str, values: pd.Series, why_none: str) -> None:
    """Report the mean of the values that aren't NaN. If they are indexed by `prompt`, `compare` can pair two scans."""
    if len(defined := values.dropna()):
        sample = Sample.of_texts(defined.index) if defined.index.name == "prompt" else None
        findings.mean(metric_id, defined.infer_objects().to_numpy(), sample)
    else:
        findings.undefined(metric_id, why_none)


def story_of(scan: str, key: object) -> str:
    """Return the `Flag.story` that links a scan's flag to its follow-ups' flags. A fact's key is its row."""
    return f"{scan}:{key}"


class FactScan:
    """One run of a scan: it flags the facts, and makes the flags' next steps.

    A step is offered only if its command would meet the same case, so a step's method may return an empty list.
    """

    def __init__(self, context: RunContext, settings: ScanSettings, findings: Findings, facts: Sequence[Fact]) -> None:
        self.context = with_chat(context, settings)
        self.settings = settings
        self.findings = findings
        self.facts = {fact.row: fact for fact in facts}
        self.grader = Grader(self.context, facts)
        # `discover` and `edit` read their facts from a file, and ask them without chat.
        self._can_reread = not settings.chat and isinstance(settings.facts, str | None)
        self._discoverable: dict[str, bool] = {}  # by domain

    @property
    def known(self) -> set[int]:
        """The rows of the facts that the model knows, by the scan's table `facts`."""
        return set(self.findings.tables["facts"].query("known")["row"])

    def flag(self, fact: Fact, kind: str, text: str, steps: list[SuggestedRun]) -> None:
        self.findings.flags.append(Flag(text, kind, story=story_of(self.findings.protocol, fact.row), steps=steps))

    def report_unknown(self) -> None:
        """Report the share of facts that the model knows, and what it answers for the others."""
        given = [fact for fact in self.facts.values() if fact.answer]
        known = self.known
        if lacking := len(self.facts) - len(given):
            note(f"{lacking} of {len(self.facts)} facts have no answer, so the model's own stands in, right or wrong.")
        if given:
            knows = np.array([fact.row in known for fact in given])
            self.findings.mean(f"{self.findings.protocol}.known", knows, Sample.of_texts(fact.prompt for fact in given))
        if not (unknown := [fact for fact in given if fact.row not in known]):
            return

        rows = self._ask_unknown(unknown)
        # A wrong answer may only come from the subject's being the first token.
        again = [
            replace(fact, prompt=text)
            for fact in unknown
            if rows[fact.row]["confidently_wrong"]
            and (text := with_lead_in(self.context.tokenizer, fact.prompt, fact.subject))
        ]
        table = pd.DataFrame((rows | self._ask_unknown(again)).values())
        self.findings.tables["unknown"] = table
        for _, row in table[table["confidently_wrong"]].sort_values("own_probability", ascending=False).iterrows():
            fact = self.facts[row["row"]]
            own_answer = f"{quoted(row['own_answer'])} (p = {row['own_probability']:.2f})"
            text = f"{quoted(row['prompt'])} gives {own_answer}, not {quoted(fact.answer)}."
            trace = self.trace("Trace the model's own answer", fact, row["prompt"], None, None)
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
        rows = {}
        for fact, own in zip(facts, answers, strict=True):
            in_part = is_part_of_answer(fact, own.text) and is_whole_name(own.said, 0, len(own.text))
            mentioned = in_part or self.grader.matcher.mentions(fact, own.said)
            confident = own.probability > self.settings.confidently_wrong
            rows[fact.row] = {
                "row": fact.row,
                "domain": fact.domain,
                "prompt": fact.prompt,
                "answer": fact.answer,
                "own_answer": own.text,
                "own_probability": own.probability,
                "completion": own.completion,
                "mentions_answer": mentioned,
                "confidently_wrong": confident and not (mentioned or own.special),
                "special_token": own.special,
            }
        return rows

    def follow_up(self, text: str, protocol: str, **case: str | None) -> list[SuggestedRun]:
        """Offer a follow-up of one case, which asks it as the scan did."""
        chat = self.settings.chat_settings.model_dump() if self.settings.chat else {}
        return [SuggestedRun(text, protocol, {f"protocol.{key}": value for key, value in (case | chat).items()})]

    def trace(self, text: str, fact: Fact, prompt: str, answer: str | None, anchor: str | None) -> list[SuggestedRun]:
        subject = subject_in(prompt, fact.subject)
        return self.follow_up(text, "causal_trace", prompt=prompt, answer=answer, subject=subject, anchor=anchor)

    def discover(self, fact: Fact) -> list[SuggestedRun]:
        if not (self._can_reread and fact.subject and fact.answer and fact.domain != NO_DOMAIN):
            return []
        if fact.domain not in self._discoverable:
            self._discoverable[fact.domain] = self._can_discover(fact.domain)
        if not self._discoverable[fact.domain]:
            return []
        overrides = {"prompts": FACTS_TASK, "prompts.domain": fact.domain, **self._file_overrides("prompts", "path")}
        return [SuggestedRun(f"Find the circuit for the domain {quoted(fact.domain)}", "discover", overrides)]

    def edit(self, fact: Fact, prompt: str) -> list[SuggestedRun]:
        """Offer an edit of a phrasing after which the model gives a wrong answer."""
        if not (self._can_reread and fact.answer and subject_in(prompt, fact.subject)):
            return []
        # An edit at the very first token would hit the attention sink.
        if subject_tokens(self.context.tokenizer, prompt, fact.subject) == (0,):
            return []
        overrides = {"protocol.prompt": prompt, "protocol.subject": fact.subject, "protocol.answer": fact.answer}
        overrides |= self._file_overrides("protocol", "facts")
        return [SuggestedRun(f"Edit the weights to give {quoted(fact.answer)}", "edit", overrides)]

    def _can_discover(self, domain: str) -> bool:
        """Return whether `prompts=facts` would make enough prompts of this domain."""
        known = [self.facts[row] for row in sorted(self.known) if self.facts[row].domain == domain]
        phrasings = phrasings_of(self.context.tokenizer, known)
        found = 0
        for group in (each for each in grouped_by_wording(phrasings).values() if len(each) > 1):
            right: list[Phrasing] = []
            # A few at a time, since a large domain has enough long before its end.
            for start in range(0, len(group), PROMPTS_TO_DISCOVER):
                right += self.grader.right_phrasings(group[start : start + PROMPTS_TO_DISCOVER])
                with_partner = len(right) if len({each.fact.answer for each in right}) > 1 else 0
                if found + with_partner >= PROMPTS_TO_DISCOVER:
                    return True
            found += with_partner
        return False

    def _file_overrides(self, group: str, path_key: str) -> dict[str, Any]:
        given = {path_key: self.settings.facts, **self.settings.model_dump(include={"columns", "split", "encoding"})}
        return {f"{group}.{key}": value for key, value in given.items() if value is not None}


def auroc(values: np.ndarray, famous: np.ndarray, resample: Resample) -> np.ndarray:
    """Return the chance that a famous fact scores above an obscure one, in each resample. A tie counts half."""
    order = np.argsort(values)
    starts = np.unique(values[order], return_index=True)[1]
    high, low = (np.add.reduceat((resample.counts * side)[:, order], starts, axis=1) for side in (famous, ~famous))
    return ratio((high * (low.cumsum(axis=1) - low / 2)).sum(axis=1), high.sum(axis=1) * low.sum(axis=1))


def report_fame(findings: Findings, facts: pd.DataFrame, counted_by: Mapping[str, str]) -> None:
    """Report how well each score tells famous facts from obscure ones, as an AUROC.

    `counted_by` maps a score's column to the column that marks the facts in its mean.
    """
    if not facts["fame"].astype(bool).any():
        return
    compared = facts[facts["fame"].str.lower().isin([FAMOUS, OBSCURE])]
    rows = []
    for score, counts in counted_by.items():
        scored = compared.dropna(subset=score)
        for among, some in ((counts, scored[scored[counts]]), ("all", scored)):
            values = some[score].to_numpy(float)
            famous = (some["fame"].str.lower() == FAMOUS).to_numpy(bool)
            sizes = f"{famous.sum()} {FAMOUS} and {(~famous).sum()} {OBSCURE} facts"
            too_few = min(famous.sum(), (~famous).sum()) < FEWEST
            reason = f"There are {sizes}, and {FEWEST} of each are needed." if too_few else None
            statistic = partial(auroc, values, famous)
            sample = Sample.of_texts(some["prompt"]).within(famous)
            if among != "all":
                metric_id = f"{findings.protocol}.{score}_auroc"
                chance = f"Of {sizes}; 0.5 is chance."
                findings.estimate(metric_id, statistic, sample, smooth=False, undefined_reason=reason, note=chance)
            row = {"score": score, "among": among, "n_famous": int(famous.sum()), "n_obscure": int((~famous).sum())}
            row |= {FAMOUS: some[score][famous].mean(), OBSCURE: some[score][~famous].mean()}
            rows.append(row | with_interval("auroc", statistic, sample, findings.seed, reason))
    findings.tables["fame"] = pd.DataFrame(rows)
