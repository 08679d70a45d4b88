"""The cases that a follow-up runs on: one from the command line, a file of them, or a scan's worst flags."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import Field

from circuiteval.core import InputError
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.schema import UserPath, UserText
from circuiteval.facts import ChatSettings, Fact, KeyedSettings, fact_from, read_facts, subject_in
from circuiteval.facts.tokens import check_fact
from circuiteval.files.tables import TableSettings
from circuiteval.protocols import RunContext, Undefined
from circuiteval.protocols.evals import ReplySettings, story_of, with_chat

T = TypeVar("T")
R = TypeVar("R", bound=ReplySettings)
S = TypeVar("S", bound="FactCaseSettings")
Reader = Callable[[Path, TableSettings], list[T]]


class CaseSettings(KeyedSettings):
    path: UserPath | None
    follow_up: int = Field(ge=0, le=HIGHEST_CAP)

    def for_case(self, **case: object) -> dict[str, Any]:
        """Return the settings that run one case alone."""
        return self.model_dump(exclude={"path", "follow_up", *TableSettings.model_fields}) | case

    @property
    def fact_keys(self) -> list[str]:
        """Those of its settings that describe one fact."""
        return [key for key in ("prompt", "answer", "subject", "anchor") if hasattr(self, key)]

    def for_fact(self, fact: Fact) -> dict[str, Any]:
        return self.for_case(**{key: getattr(fact, key) for key in self.fact_keys})


class FactCaseSettings(ChatSettings, CaseSettings):
    prompt: UserText | None
    answer: UserText | None


def given_cases(
    context: RunContext, settings: CaseSettings, keys: Sequence[str], scan: str, make: Callable[..., T], read: Reader[T]
) -> list[T]:
    """Return the cases that the user gave, or an empty list if they are to come from the scan's flags.

    `keys` are the settings that describe one case. The first of them is required, and `make` takes their values.
    """
    fields = settings.model_dump(include=set(keys), exclude_none=True)
    own = settings.key
    if settings.path is not None:
        if fields:
            raise InputError(f"There is both a {own}.path and a {own}.{next(iter(fields))}. Give one of them.")
        return read(Path(settings.path).expanduser(), settings)
    if settings.columns or settings.split is not None:
        raise InputError(f"{own}.columns and {own}.split are about the file of {own}.path. Give that, or remove them.")
    if keys[0] in fields:
        return [make(fields)]
    if fields or scan not in context.planned:
        raise InputError(
            f"There is no {keys[0]} to look at. Give {own}.{keys[0]}='TEXT' or {own}.path=FILE, "
            f"or run +protocol=evals with {scan}."
        )
    return []


def given_facts(context: RunContext, settings: CaseSettings, scan: str) -> list[Fact]:
    context = with_chat(context, settings) if isinstance(settings, ChatSettings) else context
    facts = given_cases(context, settings, settings.fact_keys, scan, fact_from, read_facts)
    for fact in facts:
        check_fact(context.tokenizer, fact)
    return facts


def scan_tables(context: RunContext, settings: CaseSettings, scan: str) -> Mapping[str, pd.DataFrame]:
    """Return the scan's tables, or raise `Undefined` if there is nothing to follow up."""
    if not settings.follow_up:
        raise Undefined("Nothing was followed up, as protocol.follow_up is 0.")
    if scan not in context.done:
        raise Undefined(f"There is nothing to follow up, as {scan} didn't finish.")
    return context.done[scan].tables


def nothing_flagged(scan: str, key: str) -> Undefined:
    return Undefined(f"There is nothing to follow up from {scan}. To look anyway, run it alone with protocol.{key}.")


def flagged_facts(context: RunContext, settings: CaseSettings, scan: str) -> list[Fact]:
    """Return the facts that the scan flagged, the worst first, each under the prompt that was flagged."""
    tables = scan_tables(context, settings, scan)
    if "flagged" not in tables:
        raise nothing_flagged(scan, "prompt")
    if chat_of(context, scan).chat and not isinstance(settings, ChatSettings):
        raise Undefined(f"The facts of {scan} were asked through the chat template, which this follow-up can't do.")
    return facts_in(tables["flagged"].head(settings.follow_up), scan)


def facts_in(table: pd.DataFrame, scan: str) -> list[Fact]:
    facts = []
    for row in table.to_dict("records"):
        answer = row["answer"] if row["answer_given"] else None
        subject = subject_in(row["prompt"], row["subject"])
        facts.append(Fact(row["prompt"], answer, subject, anchor=row.get("anchor"), story=story_of(scan, row["row"])))
    return facts


def chat_of(context: RunContext, scan: str) -> ChatSettings:
    settings = context.planned[scan]
    assert isinstance(settings, ChatSettings)
    return settings.chat_settings


def facts_to_follow(context: RunContext, settings: S, scan: str) -> tuple[list[Fact], S]:
    """Return the given facts or else the scan's flagged ones, and the settings with which to ask them."""
    if given := given_facts(context, settings, scan):
        return given, settings
    facts = flagged_facts(context, settings, scan)
    chat = chat_of(context, scan)
    # A flag that is asked differently is another case.
    if settings.chat and settings.chat_settings != chat:
        raise InputError(f"A follow-up must ask the flags of {scan} as {scan} did. Give both the same chat settings.")
    return facts, settings.model_copy(update=dict(chat))


def inherited(context: RunContext, settings: R, *protocols: str) -> R:
    """Fill unset `hedges` and `chat_args` from the first of these finished protocols that has them."""
    sources = [settings, *(context.planned[name] for name in protocols if name in context.done)]
    used = {key: next(filter(None, (getattr(each, key) for each in sources)), None) for key in ("hedges", "chat_args")}
    return settings.model_copy(update=used)
