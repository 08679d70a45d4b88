"""The settings that the scans of facts share."""

from typing import Any

from pydantic import Field

from circuiteval.facts.chat import ChatSettings
from circuiteval.facts.datasets import Source, source_of
from circuiteval.facts.layouts import KeyedSettings


class FactSettings(KeyedSettings):
    facts: Source
    confidently_wrong: float = Field(ge=0, le=1)

    @property
    def rows(self) -> Any:
        return source_of(self.facts, "facts.jsonl")


class ScanSettings(ChatSettings, FactSettings):
    """Those of `consistency` and of `boundary`."""
