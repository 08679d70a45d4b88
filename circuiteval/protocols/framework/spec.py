"""What a protocol module declares, as its `PROTOCOL`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import pandas as pd

from circuiteval.circuits import GRAPHS, Graph
from circuiteval.core import Schema
from circuiteval.engine.intervention import ReadoutLevel, RunKind
from circuiteval.models import ModelInfo
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Companion, Findings
from circuiteval.results.claims import ClaimRole, Defines
from circuiteval.results.metric import Ranges, Threshold
from circuiteval.results.record import Description, Result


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


class TableListing(NamedTuple):
    """Sentences that are made from one of the protocol's tables, the most important first."""

    table: str
    heading: str
    lines: Callable[[pd.DataFrame], list[str]]
    on_screen: int = 0  # how many of them the terminal prints. The page has all
    folded: bool = False  # whether a page shows them only when asked


class Needs(Enum):
    MODEL = "a model"
    TASK = "a model and prompts"
    CIRCUIT = "a model and a circuit"
    PROMPTS = "a model, a circuit, prompts and an ablation"

    @property
    def circuit(self) -> bool:
        return self in (Needs.CIRCUIT, Needs.PROMPTS)

    @property
    def prompts(self) -> bool:
        return self in (Needs.TASK, Needs.PROMPTS)

    @property
    def ablation(self) -> bool:
        return self is Needs.PROMPTS


class EmittedFile(NamedTuple):
    """A file beside `result.json`. It is made from the result, so a protocol that is reused gives it too."""

    name: str
    content: Callable[[Result], str | bytes | None]  # None where this result has no such file


class NextStep(NamedTuple):
    """A run on some emitted files, with the same model and ablation."""

    text: str
    protocol: str | None  # None where no command can say it
    files: Mapping[str, str]  # for a config group or a key, the name of its file
    overrides: Mapping[str, Any] = MappingProxyType({})  # by whole key; None leaves one out
    others: Sequence["NextStep"] = ()  # further runs that are offered after it


class Search(NamedTuple):
    """How a protocol that finds its own circuit is set up. It runs alone, and sets `Findings.found`."""

    graph: Callable[[ModelInfo, str, Any], Graph]  # from the model, `circuit.universe` and its settings
    per_template: Callable[[Any], int]  # how many prompts it needs of each template that it draws from


@dataclass(frozen=True, kw_only=True)
class ProtocolSpec(Description):
    """All that the runner and the report know of a protocol."""

    id: str  # also the name of its file in conf/protocol/, where its settings' defaults stand
    run: Callable[[RunContext, Any, Findings], None]
    settings: type[Schema]
    gates: Callable[[Any], Mapping[str, Threshold]] = lambda settings: {}
    companions: Callable[[Any], Mapping[str, Companion]] = lambda settings: {}
    bundles: tuple[str, ...] = ()
    order: float = math.inf  # its turn in a bundle
    levels: tuple[str, ...] = tuple(GRAPHS)  # of the graphs that it takes
    reads_heads: bool = False  # whether it takes a circuit of edges or neurons for the heads in it
    needs: Needs = Needs.PROMPTS
    ablation: str | None = None  # the one that it always uses, whatever the run's
    # What it reads of the circuit's and the random sets' runs, so that one pass can serve all protocols.
    reads: Mapping[RunKind, ReadoutLevel] = field(default_factory=dict)
    upstream: tuple[str, ...] = ()  # protocols that are run for it, and whose findings it reads in `RunContext.done`
    follows: tuple[str, ...] = ()  # protocols whose findings it reads if they are in the same run
    check: Callable[[RunContext, Any], object] = lambda context, settings: None  # refuses bad input before weights load
    # JSON-like data on which its figures depend, besides its settings and the files that they name. `resume` sees it.
    inputs: Callable[[Any], object] = lambda settings: None
    wanted: Callable[[Any], bool] = lambda settings: True  # False leaves it out of a bundle, unless `only` names it
    judges_circuit: bool = True  # False if it also runs with circuit=none
    takes_ranking: bool = False  # True if it reads only the circuit's scores, and needs no members
    search: Search | None = None
    emits: tuple[EmittedFile, ...] = ()
    circuit_file: EmittedFile | None = None  # the one of those that is `Result.circuit`
    next_step: Callable[[Result], NextStep | None] = lambda result: None

    claims: Mapping[str, ClaimRole] = field(default_factory=dict)  # by metric id: the claim that it defines or checks
    ranges: Ranges = field(default_factory=dict)  # of the metrics that have bounds
    nouns: Mapping[str, str] = field(default_factory=dict)  # for the methods, where a gate's id doesn't read as a noun
    settings_words: SettingsWords = field(default_factory=SettingsWords)
    headlines: tuple[str, ...] = ()  # the metrics that a sweep shows, where there is no gate. By default the first
    figures: Sequence[TableFigure] = ()
    listings: Sequence[TableListing] = ()
    # A column of LDs in its table `prompts`, and what that run is called. The page lists the prompts that lose most.
    worst_prompts: tuple[str, str] | None = None
    # Where metrics are named after the user's data: the parts of their ids that are fixed. W&B gets a digest of others.
    fixed_id_parts: tuple[str, ...] | None = None
    by_level: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # the words that differ by a graph's level

    def findings(self, settings: Schema, seed: int) -> Findings:
        """Return empty findings for `run` to fill."""
        return Findings(self.id, self.gates(settings), seed, self.companions(settings), self.ranges)

    def undefined_findings(self, settings: Schema, reason: str) -> Findings:
        """Return findings in which every gate, and every metric that defines a claim, is undefined."""
        findings = Findings(self.id, self.gates(settings))
        defining = [metric_id for metric_id, role in self.claims.items() if isinstance(role, Defines)]
        for metric_id in dict.fromkeys([*findings.gates, *defining]) or [f"{self.id}.result"]:
            findings.undefined(metric_id, reason)
        return findings

    def at_level(self, level: str | None) -> "ProtocolSpec":
        """Return the spec with the words for one level of graph. A run without a circuit has no level."""
        return replace(self, **self.by_level[level]) if level and level in self.by_level else self

    def described(self, graph: Graph) -> dict[str, Any]:
        """Return the fields of its `Description`, in the words for this graph."""
        spec = self.at_level(graph.level)
        words = {each.name: getattr(spec, each.name) for each in fields(Description)}
        if self.reads_heads and graph.words.heads_read:
            words["method"] += f" {graph.words.heads_read}"
        return words


# A protocol that intervenes on the circuit under the run's ablation.
ablated_spec = partial(ProtocolSpec, evidence="intervention", bundles=("all", "ablated"))
# A scan of the whole model, or its follow-up. It says nothing for or against a circuit.
eval_spec = partial(ProtocolSpec, needs=Needs.MODEL, counted=False, bundles=("evals",))


class OneThreshold(Schema):
    threshold: float
