"""Which facts a model knows. The others are listed, and kept out of the means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import located
from circuiteval.files.tables import TableSettings, file_of
from circuiteval.protocols import Findings, RunContext
from circuiteval.protocols.evals.answers import Answers, check_fact, own_answers
from circuiteval.protocols.evals.datasets import Fact, Source, read_facts, source_of
from circuiteval.protocols.evals.phrases import FUNCTION_WORDS, WORD, subject_spans

NONE_KNOWN = "The model knows none of these facts. Give easier ones as protocol.facts, or choose a stronger model."
NAMED = 5  # unknown facts in the caveat


class FactSettings(TableSettings):
    facts: Source
    confidently_wrong: float = Field(ge=0, le=1)

    @property
    def rows(self) -> Any:
        return source_of(self.facts, "facts.jsonl")


def checked_facts(context: RunContext, settings: FactSettings) -> list[Fact]:
    facts = read_facts(settings.rows, settings)
    for fact in facts:
        with located(file_of(settings.rows)), located(f"Row {fact.row}"):
            check_fact(context.tokenizer, fact)
    return facts


def described(fact: Fact, answers: Answers) -> dict[str, object]:
    return {
        "row": fact.row,
        "domain": fact.domain,
        "fame": fact.fame,
        "subject": fact.subject or "",
        "prompt": fact.prompt,
        "answer": answers.text(fact),
        "answer_given": fact.answer is not None,
    }


def mentions(completion: str, answer: str) -> bool:
    """Whether the answer comes later, or in another case: such a completion is no wrong answer."""
    return bool(answer.strip() and subject_spans(completion, answer.strip()))


def mean_of(findings: Findings, metric_id: str, values: pd.Series, why_none: str) -> None:
    """The mean of the defined values."""
    defined = values.dropna().to_numpy(float)
    if len(defined):
        findings.mean(metric_id, defined)
    else:
        findings.undefined(metric_id, why_none)


def report_unknown(
    context: RunContext, settings: FactSettings, findings: Findings, facts: Sequence[Fact], known: Sequence[bool]
) -> None:
    given = [(fact, knows) for fact, knows in zip(facts, known, strict=True) if fact.answer]
    if len(given) < len(facts):
        findings.caveats.append(
            f"{len(facts) - len(given)} of {len(facts)} facts have no answer, so the model's own stands in, "
            "right or wrong."
        )
    if given:
        findings.mean(f"{findings.protocol}.known", np.array([knows for _, knows in given], dtype=float))
    unknown = [fact for fact, knows in given if not knows]
    if not unknown:
        return
    words = [sum(word.lower() not in FUNCTION_WORDS for word in WORD.findall(f.answer or "")) or 1 for f in unknown]
    rows = []
    for fact, own in zip(unknown, own_answers(context, [fact.prompt for fact in unknown], words), strict=True):
        later = mentions(own.completion, fact.answer or "")
        rows.append(
            {
                "row": fact.row,
                "domain": fact.domain,
                "prompt": fact.prompt,
                "answer": fact.answer,
                "own_answer": own.text,
                "own_probability": own.probability,
                "completion": own.completion,
                "mentions_answer": later,
                "confidently_wrong": own.probability > settings.confidently_wrong and not later,
            }
        )
    table = findings.tables["unknown"] = pd.DataFrame(rows)
    for _, row in table[table["confidently_wrong"]].sort_values("own_probability", ascending=False).iterrows():
        gives = f"{row['prompt']!r} gives {row['own_answer']!r} (p = {row['own_probability']:.2f})"
        findings.flag("Confidently wrong", f"{gives}, not {row['answer']!r}.")
    findings.caveats.append(
        f"{len(unknown)} of {len(facts)} facts are unknown to the model, and kept out of the means: "
        f"{', '.join(repr(fact.prompt) for fact in unknown[:NAMED])}{', …' if len(unknown) > NAMED else ''}. "
        f"The table {findings.protocol}.unknown lists them."
    )
