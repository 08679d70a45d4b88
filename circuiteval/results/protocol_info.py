"""What a result keeps about each of its protocols."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from circuiteval.results.flags import Flag


@dataclass(frozen=True)
class Description:
    """What a protocol is. A result keeps a copy, so that its views need no registry."""

    title: str
    question: str = ""
    shows: str = ""
    does_not_show: str = ""
    method: str = ""  # a sentence for a paper's methods section
    validity: str | None = None
    criterion: str | None = None
    evidence: str | None = None
    version: int = 1  # raise it when the figures change, so that `resume` doesn't reuse the old ones
    counted: bool = True  # False keeps it out of pass counts: it says nothing for or against the circuit
    strict: bool = True  # False where a fail is no defect, so that strict=true ignores it

    @property
    def label(self) -> str:
        """Its short name, such as `C20`."""
        return self.title.partition(":")[0]


@dataclass(frozen=True)
class ProtocolInfo(Description):
    """A protocol, and how its run went."""

    reading: str | None = None  # the verdict in other words, such as "task-specific"
    flagged: list[Flag] = field(default_factory=list)  # worst first
    settings: Mapping[str, Any] = field(default_factory=dict)
    key: str = ""  # a hash of all that its figures depend on
    seconds: float = 0.0
    error: str | None = None
    reused_from: str | None = None
    universe: str | None = None  # the one that it ablated in, where it chooses its own
    next_step: Flag | None = None  # what to run on the files that it wrote

    @property
    def flags(self) -> list[str]:
        """`flagged` as text."""
        return [str(flag) for flag in self.flagged]
