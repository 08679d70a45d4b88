"""What a protocol module declares, as its `PROTOCOL`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

from circuiteval.circuits import EDGES, Graph
from circuiteval.core import Schema
from circuiteval.engine.intervention import ReadoutLevel, RunKind
from circuiteval.models import ModelInfo
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Companion, Findings
from circuiteval.results import Description, Result, Threshold


class Needs(Enum):
    MODEL = "a model"
    CIRCUIT = "a model and a circuit"
    PROMPTS = "a model, a circuit, prompts and an ablation"


class Undefined(Exception):
    """Raised by a protocol that can compute nothing here. The message says why, and what to do."""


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


class Search(NamedTuple):
    """How a protocol that finds its own circuit is set up. It runs alone, and sets `Findings.found`."""

    graph: Callable[[ModelInfo, str, Any], Graph]  # from the model, `circuit.universe` and its settings
    per_template: Callable[[Any], int]  # how many prompts it needs of each template that it draws from


@dataclass(frozen=True, kw_only=True)
class ProtocolSpec(Description):
    id: str  # also the name of its file in conf/protocol/, where its settings' defaults stand
    run: Callable[[RunContext, Any, Findings], None]
    settings: type[Schema]
    gates: Callable[[Any], Mapping[str, Threshold]] = lambda settings: {}
    companions: Callable[[Any], Mapping[str, Companion]] = lambda settings: {}
    bundles: tuple[str, ...] = ()
    order: float = math.inf  # its turn in a bundle
    levels: tuple[str, ...] = ("nodes", EDGES)  # of the graphs that it takes
    for_edges: Mapping[str, str] = field(default_factory=dict)  # the words of its description that differ for edges
    reads_heads: bool = False  # whether it takes an edge circuit for the heads on its edges
    needs: Needs = Needs.PROMPTS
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
    next_step: Callable[[Result], NextStep | None] = lambda result: None

    def findings(self, settings: Schema, seed: int) -> Findings:
        """For its `run` to fill."""
        return Findings(self.id, self.gates(settings), seed, self.companions(settings))

    def described(self, level: str) -> dict[str, Any]:
        """The fields of its `Description`, for a circuit of nodes or of edges."""
        words = {each.name: getattr(self, each.name) for each in fields(Description)}
        if level != EDGES:
            return words
        heads = " It read the heads on the circuit's edges, beside random sets of heads." if self.reads_heads else ""
        return words | {"method": self.method + heads} | dict(self.for_edges)


# A scan of the whole model, or its follow-up. It says nothing for or against a circuit.
eval_spec = partial(ProtocolSpec, needs=Needs.MODEL, counted=False, bundles=("evals",))


class OneThreshold(Schema):
    threshold: float
