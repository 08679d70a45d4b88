"""One module for each protocol. It asks the engine for runs, and writes metrics and tables into `Findings`."""

from circuiteval.core.schema import Schema
from circuiteval.engine.intervention import ReadoutLevel, RunKind
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.findings import Companion, Comparison, Findings, Inapplicable, Undefined
from circuiteval.protocols.framework.runs import Runs
from circuiteval.protocols.framework.spec import (
    EmittedFile,
    Needs,
    OneThreshold,
    ProtocolSpec,
    SettingsWords,
    TableFigure,
    TableListing,
    ablated_spec,
    eval_spec,
)
from circuiteval.results.claims import Checks, Defines
from circuiteval.results.metric import NON_NEGATIVE, NON_POSITIVE, SIGNED_UNIT, UNIT, Threshold
from circuiteval.stats import Sample
