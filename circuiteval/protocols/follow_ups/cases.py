"""What a follow-up runs on: a case from the command line, a file of them, or an eval's worst flags."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import Field

from circuiteval.core import InputError
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.schema import UserPath
from circuiteval.facts.chat import ChatSettings
from circuiteval.facts.datasets import Fact, fact_from, read_facts
from circuiteval.facts.layouts import KeyedSettings
from circuiteval.files.tables import TableSettings
from circuiteval.protocols import RunContext, Undefined
from circuiteval.protocols.evals.answers import check_fact

T = TypeVar("T")


class CaseSettings(KeyedSettings):
    path: UserPath | None
    follow_up: int = Field(ge=0, le=HIGHEST_CAP)

    def for_case(self, **case: object) -> dict[str, Any]:
        """The settings that run one case alone."""
        return self.model_dump(exclude={"path", "follow_up", "columns", "split", "encoding"}) | case


def given_cases(
    context: RunContext,
    settings: CaseSettings,
    keys: Sequence[str],
    after: str,
    make: Callable[[Mapping[str, Any]], T],
    read: Callable[[Path, TableSettings], list[T]],
) -> list[T]:
    """Those that the user gave; `keys` begins with the one that a case needs. Empty if the eval `after` gives them."""
    fields, own = settings.model_dump(include=set(keys), exclude_none=True), settings.key
    if settings.path is not None:
        if fields:
            raise InputError(f"There is both a {own}.path and a {own}.{next(iter(fields))}. Give one of them.")
        return read(Path(settings.path).expanduser(), settings)
    if settings.columns or settings.split is not None:
        raise InputError(f"{own}.columns and {own}.split are about the file of {own}.path. Give one.")
    if keys[0] in fields:
        return [make(fields)]
    if fields or after not in context.planned:
        raise InputError(
            f"There is no {keys[0]} to look at. Give {own}.{keys[0]}='TEXT' or {own}.path=FILE, "
            f"or run +protocol=evals with {after}."
        )
    return []


def given_facts(context: RunContext, settings: CaseSettings, keys: Sequence[str], after: str) -> list[Fact]:
    facts = given_cases(context, settings, keys, after, fact_from, read_facts)
    for fact in facts:
        check_fact(context.tokenizer, fact)
    return facts


def tables_of(context: RunContext, settings: CaseSettings, after: str) -> Mapping[str, pd.DataFrame]:
    if not settings.follow_up:
        raise Undefined("Nothing was followed up, as protocol.follow_up is 0.")
    if after not in context.done:
        raise Undefined(f"There is nothing to follow up, as {after} didn't finish.")
    return context.done[after].tables


def worst_flags(context: RunContext, settings: CaseSettings, after: str) -> list[dict[Any, Any]]:
    tables = tables_of(context, settings, after)
    if "flagged" not in tables:
        raise nothing_flagged(after, "prompt")
    if asking_of(context, after).chat and not isinstance(settings, ChatSettings):
        raise Undefined(f"The facts of {after} were asked through the chat template, which this follow-up can't do.")
    return tables["flagged"].head(settings.follow_up).to_dict("records")


def asking_of(context: RunContext, after: str) -> ChatSettings:
    """How a scan that has finished asked its facts."""
    return ChatSettings.model_validate_json(context.done[after].tables["inputs"]["asking"].iloc[0])


def asking_of_flags(context: RunContext, settings: ChatSettings, after: str) -> ChatSettings:
    """A flag is followed as it was asked: in any other way it would be another case."""
    asking = asking_of(context, after)
    if settings.chat and settings.asking != asking:
        raise InputError(f"The flags of {after} are asked as it asked them. Give it the same chat settings.")
    return asking


def nothing_flagged(after: str, key: str) -> Undefined:
    return Undefined(f"There is nothing to follow up from {after}. To look anyway, run it alone with protocol.{key}.")
