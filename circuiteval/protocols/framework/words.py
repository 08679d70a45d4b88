"""What a protocol declares for the report: its settings in words, and which figures draw its tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


@dataclass(frozen=True, kw_only=True)
class SettingsWords:
    """How the methods tell a protocol's settings. Any that these don't cover is told by its name and value.

    A gate's threshold needs no words if its setting is called `threshold`, or like the end of the gate's id.
    """

    # Each is used if all the settings that it names have a value, and no earlier sentence has told one of them.
    # `{key:file}` gives a file's name without its folders, and `{key:percent}` a share.
    sentences: Sequence[str] = ()
    if_true: Mapping[str, str] = field(default_factory=dict)  # by switch, the sentence that says it was on
    choices: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by setting, the words for each value
    told: Sequence[str] = ()  # the settings that the protocol's `method` or a threshold has told already
    unused: Callable[[Mapping[str, Any]], Iterable[str]] = lambda settings: ()  # those that played no part in a run


class TableFigure(NamedTuple):
    """A figure of one of the protocol's tables. A run that lacks the table lacks the figure."""

    table: str
    drawing: str  # `module.function` in reporting/figures/, which takes the result and the table
    # At the top of the page, or in this order after the circuit's diagram. Within a place, `order` decides.
    place: Literal["lead", "circuit", "faithfulness", "protocol"] = "protocol"
