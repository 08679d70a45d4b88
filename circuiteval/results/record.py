"""The record of one run: `Result`, and the claims, flags and protocols in it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from circuiteval.circuits import Selection
from circuiteval.core import Note, unknown
from circuiteval.results.metric import Metric, ProtocolVerdict
from circuiteval.results.setup import RecordedSettings, Setup, present, read_settings
from circuiteval.results.views import Viewable, views

if TYPE_CHECKING:
    import pandas as pd

    from circuiteval.results.circuit import LoadedCircuit
    from circuiteval.stats.replicates import Replicates

# `running` is what a killed run leaves behind; `invalid` is bad input; `error` is a crash.
Status = Literal["ok", "running", "interrupted", "invalid", "error"]
Outcome = Literal["holds", "does_not_hold", "unknown"]
Support = Literal["supported", "not_supported", "inconclusive", "not_tested"]
Doubt = Literal["undefined", "no_scale", "interval", "few_sets", "close_to_chance", "chance", "uninformative"]


@dataclass(frozen=True)
class Caveat:
    """A remark that stands beside a verdict and doesn't change it. `protocol` is None if it is about the whole run."""

    protocol: str | None
    text: str
    set_aside: str | None = None  # where it is about rows that were left out: the sentence that the methods tell


@dataclass(frozen=True)
class SuggestedRun:
    """A run on the same model that would take a flag further, or decide a claim."""

    text: str
    protocol: str
    overrides: Mapping[str, Any]  # by whole key, such as `protocol.prompt` or `prompts`; None leaves one out
    command: str | None = None  # the same for a shell; none where the caller loaded the model


@dataclass(frozen=True)
class Pattern:
    """A rule over the metrics of several protocols, and whether it holds."""

    name: str
    outcome: Outcome
    rule: str
    figures: Mapping[str, float | None]  # by metric id


@dataclass(frozen=True)
class Claim:
    """What the evidence says of one thing that is claimed of a circuit, such as that it is sufficient."""

    name: str
    statement: str
    outcome: Support
    gates: list[str]  # the ids of its defining test and of its checks, where they were run
    remarks: list[str]  # the figure that decides it, and then why it has this outcome
    overshoots: bool = False  # whether that figure lies above its band
    test: Metric | None = None  # the defining figure, with the claim's threshold
    on_these_templates: bool = False  # whether it is supported, but not shown to hold for other templates
    doubts: list[Doubt] = field(default_factory=list)  # why it is inconclusive
    next_step: SuggestedRun | None = None  # what may decide it
    skipped: bool = False  # whether a bundle left its test out, for the reason in `remarks`

    @property
    def figure(self) -> Metric | None:
        """Its test, if that was run and has a value."""
        return self.test if self.test and self.test.value is not None else None

    @property
    def verdict(self) -> str:
        """The outcome in words."""
        return self.outcome.replace("_", " ") + (" on these templates" if self.on_these_templates else "")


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
    def circuit(self) -> "LoadedCircuit | None":
        """The circuit that `discover` found, or that `explain` grouped into roles. Other results have none."""
        return views().circuit_of(self)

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

    def add_notes(self, protocol: str | None, notes: Iterable[Note]) -> None:
        """File notes under a protocol, apart from those that were already made about the whole run."""
        for each in notes:
            filed = self.caveats if each.is_caveat else self.method_notes
            set_aside = each.summary if each.is_caveat else None
            if Caveat(None, each.text, set_aside) not in filed:
                filed.append(Caveat(protocol, each.text, set_aside))

    def methods_sentences(self, protocol: str | None) -> list[str]:
        """Return what the methods tell of a protocol, or with None of the whole run: facts, then what was set aside."""
        facts = [each.text for each in self.method_notes if each.protocol == protocol]
        return facts + [each.set_aside for each in self.caveats if each.protocol == protocol and each.set_aside]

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
