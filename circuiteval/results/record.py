"""The record of one run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from circuiteval.circuits import Selection
from circuiteval.core import unknown
from circuiteval.core.caveats import Note
from circuiteval.results.conclusions import Claim, Pattern
from circuiteval.results.metric import Metric, ProtocolVerdict
from circuiteval.results.protocol_info import ProtocolInfo
from circuiteval.results.settings import RecordedSettings, read_settings
from circuiteval.results.setup import Setup, present
from circuiteval.results.views import Viewable

if TYPE_CHECKING:
    import pandas as pd

    from circuiteval.stats.replicates import Replicates

# `running` is what a killed run leaves behind; `invalid` is bad input; `error` is a crash.
Status = Literal["ok", "running", "interrupted", "invalid", "error"]


@dataclass(frozen=True)
class Caveat:
    """A remark that stands beside a verdict and doesn't change it. `protocol` is None if it is about the whole run."""

    protocol: str | None
    text: str
    set_aside: str | None = None  # where it is about rows that were left out: the sentence that the methods tell


@dataclass(repr=False)
class Result(Viewable):
    """Verdicts, metrics and tables of one model, circuit, prompt set and ablation."""

    status: Status = "running"
    error: str | None = None
    choices: dict[str, str | None] = field(default_factory=dict)
    verdicts: dict[str, ProtocolVerdict] = field(default_factory=dict)
    metrics: list[Metric] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)
    patterns: list[Pattern] = field(default_factory=list)
    protocols: dict[str, ProtocolInfo] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    setup: Setup = field(default_factory=Setup)
    tables: dict[str, "pd.DataFrame"] = field(default_factory=dict)  # named `protocol.table`
    folder: Path | None = None  # where it is stored, if it is
    arguments: list[str] | None = None  # those of the command that repeats the run
    claims: list[Claim] = field(default_factory=list)
    replicates: dict[str, "Replicates"] = field(default_factory=dict, compare=False)  # by metric id
    method_notes: list[Caveat] = field(default_factory=list)  # facts about the set-up, which only the methods tell

    @property
    def provenance(self) -> dict[str, Any]:
        """A copy of `setup` as the flat mapping that `result.json` stores."""
        return self.setup.to_provenance()

    @property
    def universe(self) -> str | None:
        """The name of the circuit's universe, where there is a circuit."""
        return self.setup.circuit.selection.graph.universe if self.setup.circuit else None

    @property
    def settings(self) -> RecordedSettings:
        """The settings of `config` that views read. A sweep's job whose config was refused has no `config`."""
        return read_settings(self.config)

    def metric(self, metric_id: str) -> Metric:
        """Return the metric with this id, such as `C20.corrupt_restore`."""
        by_id = {metric.id: metric for metric in self.metrics}
        if metric_id not in by_id:
            raise unknown("metric", metric_id, by_id)
        return by_id[metric_id]

    def notes_of(self, protocol: str | None) -> list[Note]:
        """Return the notes of a protocol, or with None those of the whole run. Facts for the methods come first."""
        facts = [Note(each.text, "method") for each in self.method_notes if each.protocol == protocol]
        return facts + [
            Note.set_aside(each.text, each.set_aside) if each.set_aside else Note(each.text)
            for each in self.caveats
            if each.protocol == protocol
        ]

    def add_notes(self, protocol: str | None, notes: Iterable[Note]) -> None:
        """File notes under a protocol, apart from those that were already made about the whole run."""
        known = self.notes_of(None)
        for each in notes:
            if each not in known:
                filed = self.method_notes if each.kind == "method" else self.caveats
                filed.append(Caveat(protocol, each.text, each.summary))

    def methods_sentences(self, protocol: str | None) -> list[str]:
        """Return what the methods tell of a protocol's notes: facts about the set-up, then what was set aside."""
        return [each.summary or each.text for each in self.notes_of(protocol) if each.kind != "caveat"]

    @property
    def holds(self) -> bool:
        """Whether each tested claim is supported and each verdict that counts is a pass, which `strict` asks."""
        verdicts = {verdict for name, verdict in self.verdicts.items() if self.protocols[name].strict}
        return verdicts <= {"pass", "info"} and {each.outcome for each in self.claims} <= {"supported", "not_tested"}

    @property
    def gates(self) -> list[Metric]:
        return [metric for metric in self.metrics if metric.is_gate]

    def to_frame(self) -> "pd.DataFrame":
        """Return a table with one row per metric."""
        import pandas as pd

        return pd.DataFrame([_frame_row(metric) for metric in self.metrics], columns=list(_frame_row(Metric("", None))))


def selection_of(result: Result) -> Selection:
    """Return the circuit of a result that has one."""
    return present(result.setup.circuit).selection


def _frame_row(metric: Metric) -> dict[str, Any]:
    low, high = metric.ci or (None, None)
    names = ("sets", "mean", "sd", "p", "pass_rate")
    random = {f"random_{name}": getattr(metric.baseline, name, None) for name in names}
    return {
        "protocol": metric.protocol,
        "metric": metric.id,
        "value": metric.value,
        "ci_low": low,
        "ci_high": high,
        "n": metric.n,
        "threshold": metric.threshold,
        "verdict": metric.verdict,
        "borderline": metric.borderline,
        **random,
        "note": metric.note,
        **dict(zip(("ci_templates_low", "ci_templates_high"), metric.ci_templates or (None, None), strict=True)),
        "informative": metric.informative,
        "why_uninformative": metric.why_uninformative,
        "companion_of": metric.companion_of,
        "ci_method": metric.ci_method,
    }
