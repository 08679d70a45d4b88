"""What the scans of facts, `consistency` and `boundary`, share."""

import pandas as pd
from pydantic import Field

from circuiteval.core.schema import UserRows
from circuiteval.facts.chat import ChatSettings
from circuiteval.facts.datasets import read_facts, source_of
from circuiteval.facts.layouts import KeyedSettings
from circuiteval.facts.records import Fact
from circuiteval.facts.tokens import check_facts
from circuiteval.protocols import Findings, RunContext, Sample
from circuiteval.protocols.evals.answers import Grader

NONE_KNOWN = "The model knows none of these facts. Give easier ones as `facts`, or choose a stronger model."
NONE_RIGHT = "No fact is right under its direct prompt. Give easier facts, or choose a stronger model."


class ScanSettings(ChatSettings, KeyedSettings):
    facts: UserRows | None
    confidently_wrong: float = Field(ge=0, le=1)


def checked_facts(context: RunContext, settings: ScanSettings) -> list[Fact]:
    """Read the scan's facts, and check that the model can be asked each of them."""
    source = source_of(settings.facts, "facts.jsonl")
    facts = read_facts(source, settings)
    check_facts(context.tokenizer, facts, source)
    return facts


def fact_columns(fact: Fact, grader: Grader) -> dict[str, object]:
    """Return the columns that identify a fact in a scan's table `facts`."""
    return {
        "row": fact.row,
        "domain": fact.domain,
        "fame": fact.fame,
        "subject": fact.subject or "",
        "prompt": fact.prompt,
        "answer": grader.answer_text(fact),
        "answer_given": fact.answer is not None,
    }


def report_mean(findings: Findings, metric_id: str, values: pd.Series, why_none: str) -> None:
    """Report the mean of the values that aren't NaN. If they are indexed by `prompt`, `compare` can pair two scans."""
    defined = values.dropna()
    if len(defined):
        sample = Sample.of_texts(defined.index) if defined.index.name == "prompt" else None
        findings.mean(metric_id, defined.infer_objects().to_numpy(), sample)
    else:
        findings.undefined(metric_id, why_none)
