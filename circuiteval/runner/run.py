"""Runs a job's protocols one after another, and keeps its result on disk up to date."""

import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from circuiteval.circuits import Graph, circuit_of
from circuiteval.core import InputError, Progress, gathered_notes, note
from circuiteval.core.errors import drop_frames
from circuiteval.files.writing import Unwritable, replace_own, write_own, writing_in
from circuiteval.models import ModelInfo
from circuiteval.protocols import Findings, Inapplicable, RunContext, Undefined
from circuiteval.protocols.framework.checkpoint import Checkpoint
from circuiteval.protocols.framework.fits import FitSpread, record_fits
from circuiteval.protocols.framework.registry import claim_rules
from circuiteval.results import Claim, ProtocolInfo, Result, verdict_of
from circuiteval.results.claims import find_claims
from circuiteval.results.folders import move_earlier_run
from circuiteval.results.naming import FOUND
from circuiteval.results.patterns import find_patterns
from circuiteval.results.setup import EngineSetup
from circuiteval.results.store import StoredTable, save_result
from circuiteval.runner import provenance, reuse
from circuiteval.runner.circuit_setup import with_circuit
from circuiteval.runner.commands import next_command, with_commands, with_next_step
from circuiteval.runner.job import Job, inputs_of
from circuiteval.runner.selection import Selected, select
from circuiteval.runner.setup import prepare

if TYPE_CHECKING:
    from circuiteval.engine.engine import Engine


class _NoEngine(Exception):
    """The model didn't load, so no other protocol should try again."""


@dataclass
class Run:
    """One job, from its config to its stored result."""

    job: Job
    folder: Path | None
    progress: Progress
    earlier: Sequence[Path] = ()  # the folders in which `resume` looks
    on_stored: Callable[[Result], None] = lambda result: None

    def __post_init__(self) -> None:
        self.result = provenance.new_result(self.job)
        self.failure: BaseException | None = None
        self.traceback_file: Path | None = None
        self._selected: Sequence[Selected] = ()
        self._skipped: dict[str, str] = {}  # why the bundle left each protocol out
        self._tracebacks: list[str] = []
        self._folder_is_clear = False
        # A protocol's tables and files don't change once it has finished, so each is written once.
        self._written: dict[str, StoredTable] = {}
        self._emitted: set[str] = set()
        self._until_done = ExitStack()
        self._fit_spread = FitSpread()
        earlier = self.earlier if self.job.config.resume else ()
        self._checkpoint = Checkpoint(self.folder, earlier, self.progress)

    def execute(self) -> Result:
        """Run the job and return its result, which has no `folder` if it couldn't be stored.

        Bad input and crashes aren't raised: they stand in the result, and in `failure`.
        """
        try:
            with self._until_done:
                self._run_protocols()
            if self.failure is None:
                self.result.status = "ok"
        except KeyboardInterrupt as stop:
            self.result.status = "interrupted"
            self.result.error = str(stop) or "Interrupted."
            raise
        except _NoEngine as error:
            self._fail(error.__cause__ or error)
        except Exception as error:
            self._fail(error)
        finally:
            self._save_last()
        return self.result

    def _run_protocols(self) -> None:
        self._selected = select(self.job.config.protocol, self.job.metrics)
        context = self._prepare()
        keys = reuse.protocol_keys(self._selected, self.job, self.result.setup)
        self._reuse(context, keys)
        for each in self._selected:
            if each.name not in self.result.protocols:
                self._save()
                self._run_protocol(context, each, keys[each.name])
        order = [name for name in keys if name not in self._skipped]
        self.result.metrics.sort(key=lambda metric: order.index(metric.protocol))
        self.result.verdicts = {name: self.result.verdicts[name] for name in order}

    def _prepare(self) -> RunContext:
        """Read and check the job's inputs, record them, and return the protocols' context."""
        with gathered_notes() as notes:
            self.job, circuit = with_circuit(self.job, self._selected)
            self.result = provenance.new_result(self.job)  # The circuit's file may have set the seed or ablation.
            context = prepare(self.job, self._selected, circuit, self._load_engine)
            if self.job.model and (alteration := self.job.model.alteration):
                note(f"The model has {alteration}. It ran in every forward pass, on batches padded on the right.")
        self.result.add_notes(None, notes)
        provenance.record_inputs(self.result, self.job, context, self._selected)
        return replace(context, checkpoint=self._checkpoint)

    def _load_engine(self, info: ModelInfo, graph: Graph) -> "Engine":
        from circuiteval.runner.engines import engine_for

        try:
            engine = engine_for(self.job, info, self.progress, self._until_done)
            choice = engine.choice(graph)
        except Exception as error:
            raise _NoEngine from error
        used = EngineSetup(choice.executor.name, choice.discrepancy, choice.note, str(engine.model.device))
        self.result.setup = replace(self.result.setup, engine=used)
        if choice.note:
            self.progress.announce(choice.note)
        return engine

    def _reuse(self, context: RunContext, keys: Mapping[str, str]) -> None:
        """Take over the protocols that a `source` holds, and with `resume` those of any earlier result."""
        found = reuse.find_earlier(keys, self.earlier, self.progress) if self.job.config.resume else {}
        for each in self._selected:
            if each.source:
                reuse.check_source(each.source, self.result)
                upstream = {name: keys[name] for name in each.protocol.upstream}
                found |= reuse.find_earlier(upstream, [Path(each.source).expanduser()], self.progress)
        for each in self._selected:
            if earlier := found.get(each.name):
                self.progress.announce(f"Reusing {each.name} from {earlier.folder}")
                findings = context.done[each.name] = reuse.findings_in(earlier, each)
                info = replace(earlier.protocols[each.name], reused_from=str(earlier.folder))
                self.result.setup = replace(self.result.setup, engine=earlier.setup.engine or self.result.setup.engine)
                self.result.caveats += [own for own in earlier.caveats if own.protocol == each.name]
                self.result.method_notes += [own for own in earlier.method_notes if own.protocol == each.name]
                self._record(context, each, findings, info)

    def _run_protocol(self, context: RunContext, each: Selected, key: str) -> None:
        self.progress.stage(each.name)
        self._checkpoint.key = key
        started = time.perf_counter()
        findings = each.protocol.findings(each.settings, context.seed)
        error = None
        for fitter in context.fitters.values():
            fitter.used.clear()
        try:
            with gathered_notes() as notes:
                each.protocol.run(context.of_heads() if each.protocol.reads_heads else context, each.settings, findings)
                record_fits(context, findings)
            self._fit_spread.add_to(findings, context, each.protocol, each.settings)
            self.result.add_notes(each.name, notes)  # only if it finishes, since they are about its figures
        except Undefined as reason:
            findings = each.protocol.undefined_findings(each.settings, str(reason))
        except _NoEngine:
            raise
        except Exception as failure:
            if each.optional and isinstance(failure, Inapplicable):
                self._skipped[each.name] = str(failure)
                self._conclude(context)
                return
            error = self._fail(failure, each.name)
            findings = each.protocol.undefined_findings(each.settings, f"It didn't finish. {error}")
        if error is None:
            context.done[each.name] = findings
        # What was made without a protocol that it reads mustn't be reused once that one works.
        read = self.result.protocols.keys() & {*each.protocol.upstream, *each.protocol.follows}
        described = each.protocol.described(context.graph)
        described["method"] = findings.method or described["method"]
        info = ProtocolInfo(
            **described,
            reading=findings.reading,
            flagged=with_commands(findings.flags, each.name, self.job, self.result.setup),
            settings=each.settings.model_dump(mode="json"),
            key=key if read <= context.done.keys() else "",
            seconds=round(time.perf_counter() - started, 2),
            error=error,
            universe=findings.universe,
        )
        self._record(context, each, findings, info)

    def _record(self, context: RunContext, each: Selected, findings: Findings, info: ProtocolInfo) -> None:
        """Add a protocol's findings, fresh or reused."""
        result = self.result
        name = findings.protocol
        result.verdicts[name] = verdict_of(findings.metrics)
        result.metrics += findings.metrics
        result.replicates |= findings.replicates
        result.tables |= {f"{name}.{title}": table for title, table in findings.tables.items()}
        if findings.found is not None:
            found = provenance.circuit_setup(context, circuit_of(findings.found, FOUND))
            result.setup = replace(result.setup, circuit=found)
        result.protocols[name] = info  # The next step is chosen from the result.
        step = None if info.error else each.protocol.next_step(result)
        result.protocols[name] = replace(info, next_step=next_command(step, self.job, result.setup, self.folder))
        self._conclude(context)

    def _conclude(self, context: RunContext) -> None:
        """Bring the claims and patterns up to date."""
        result = self.result
        if result.setup.circuit:
            result.patterns = find_patterns(result.metrics)
            result.claims = [self._with_advice(claim, context) for claim in find_claims(result.metrics, claim_rules())]

    def _with_advice(self, claim: Claim, context: RunContext) -> Claim:
        """Return the claim with the run that may decide it, unless its protocol failed, which no setting would mend."""
        if claim.test is None and (reason := self._skipped.get(claim_rules()[claim.name].protocols[0])):
            return replace(claim, remarks=[reason], skipped=True)
        if claim.test and self.result.protocols[claim.test.protocol].error:
            return replace(claim, remarks=[f"The protocol {claim.test.protocol} didn't finish."])
        return with_next_step(claim, self.job, context)

    def _fail(self, error: BaseException, protocol: str | None = None) -> str:
        """Record a failure and return its message. The run's error is the first crash, or else the first bad input."""
        crashed = not isinstance(error, InputError)
        message = f"{type(error).__name__}: {error}" if crashed else str(error)
        if crashed:
            self._tracebacks += traceback.format_exception(error)
        if (engine := self.result.setup.engine) and engine.device != "cpu":
            drop_frames(error)
        if self.failure is None or (crashed and self.result.status == "invalid"):
            self.failure = error
            self.result.status = "error" if crashed else "invalid"
            self.result.error = f"{protocol}: {message}" if protocol else message
        return message

    def _save(self) -> None:
        """Write the result, and those of its files that are new. An earlier run's are moved away first."""
        if self.folder is None:
            return
        result = self.result
        emits = [(each.name, file) for each in self._selected for file in each.protocol.emits]
        with writing_in(self.folder):
            if not self._folder_is_clear:
                inputs = inputs_of(self.job, self._selected)
                if moved := move_earlier_run(self.folder, inputs, [file.name for _, file in emits]):
                    self.progress.announce(moved)
                self._folder_is_clear = True
            save_result(result, self.folder, self._written)
            for name, file in emits:
                has_figures = result.verdicts.get(name, "undefined") != "undefined" and not result.protocols[name].error
                is_there = file.name in self._emitted and (self.folder / file.name).exists()
                if has_figures and not is_there and (content := file.content(result)) is not None:
                    replace_own(self.folder, file.name, content)
                    self._emitted.add(file.name)
            if self._tracebacks:
                self.traceback_file = write_own(self.folder, "traceback.txt", "".join(self._tracebacks))
            for info in result.protocols.values():
                if not info.error:
                    self._checkpoint.discard(info.key)
        self.on_stored(result)

    def _save_last(self) -> None:
        try:
            self._save()
        except Unwritable as error:
            self.result.folder = None
            self._fail(error)
            if str(error) not in str(self.result.error):
                self.result.error = f"{self.result.error} {error}"
