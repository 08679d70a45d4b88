"""What a scan of a model found, and the runs that a result suggests."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class SuggestedRun:
    """A run on the same model that would take a flag further, or decide a claim."""

    text: str
    protocol: str
    overrides: Mapping[str, Any]  # by whole key, such as `protocol.prompt` or `prompts`; None leaves one out
    command: str | None = None  # the same for a shell; none where the caller loaded the model


@dataclass(frozen=True)
class Flag:
    """Something that a model eval or its follow-up found."""

    text: str
    kind: str | None = None  # such as "Brittle"
    repeat: Mapping[str, Any] | None = None  # of a follow-up: the settings with which it runs on this case alone
    command: str | None = None  # the same for a shell; none where the caller loaded the model
    story: str | None = None  # shared by a scan's flag and the follow-ups' flags that are about it
    case: int | None = None  # of a follow-up: its number in that protocol's tables and pictures
    steps: list[SuggestedRun] = field(default_factory=list)

    @property
    def headline(self) -> str:
        return f"{self.kind}: {self.text}" if self.kind else self.text

    def __str__(self) -> str:
        return f"{self.headline}\n{self.command}" if self.command else self.headline
