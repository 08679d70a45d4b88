"""What a protocol module declares, as its `PROTOCOL`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

from circuiteval import catalogue, protocols
from circuiteval.core.errors import unknown
from circuiteval.engine.intervention import ReadoutLevel, RunKind
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Findings
from circuiteval.results.metric import Threshold
from circuiteval.results.record import ProtocolInfo


class Needs(Enum):
    MODEL = "a model"
    CIRCUIT = "a model and a circuit"
    PROMPTS = "a model, a circuit, prompts and an ablation"


class Undefined(Exception):
    """Raised by a protocol that can compute nothing here. The message says why, and what to do."""


@dataclass(frozen=True)
class ProtocolSpec:
    info: ProtocolInfo
    settings: type[Any]  # a Schema, whose defaults stand in conf/protocol/
    run: Callable[[RunContext, Any, Findings], None]
    gates: Callable[[Any], Mapping[str, Threshold]] = lambda settings: {}
    needs: Needs = Needs.PROMPTS
    # What it reads of the circuit's and the random sets' runs, so that one pass can serve all protocols.
    reads: Mapping[RunKind, ReadoutLevel] = field(default_factory=dict)
    upstream: tuple[str, ...] = ()  # protocols that are run for it, and whose findings it reads in `RunContext.done`
    follows: tuple[str, ...] = ()  # protocols whose findings it reads if they are in the same run
    check: Callable[[RunContext, Any], object] = lambda context, settings: None  # refuses bad input before weights load
    judges_circuit: bool = True  # False if it also runs with circuit=none


def protocol_named(name: str) -> ProtocolSpec:
    single = [each for each in catalogue.options("protocol") if "only" not in catalogue.option("protocol", each)]
    if name not in single:
        raise unknown("protocol", name, single)
    modules = (found.name for found in walk_packages(protocols.__path__, "circuiteval.protocols."))
    (module,) = (each for each in modules if re.search(rf"\.{name}(_\w+)?$", each))
    return import_module(module).PROTOCOL
