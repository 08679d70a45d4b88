"""Runs a job's protocols one after another, and keeps its result on disk up to date."""

import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from circuiteval.circuits import Graph
from circuiteval.core import InputError, Progress, gathered_notes, note
from circuiteval.files.atomic import Unwritable
from circuiteval.models import ModelInfo
from circuiteval.protocols import Findings, RunContext, Undefined
from circuiteval.protocols.framework.fit_spread import FitSpread
from circuiteval.protocols.framework.fits import record_fits
from circuiteval.results import Result
from circuiteval.runner import recording, reuse
from circuiteval.runner.circuit_setup import with_circuit
from circuiteval.runner.job import Job
from circuiteval.runner.provenance import engine_setup
from circuiteval.runner.saving import ResultWriter
from circuiteval.runner.selection import Selected, select
from circuiteval.runner.setup import prepare

if TYPE_CHECKING:
    from circuiteval.engine.engine import Engine


class _NoEngine(Exception):
    """The model didn't load, so no other protocol should try again."""


class Run:
    """One job, from its config to its stored result. `earlier` are the folders in which `resume` looks."""

    def __init__(
        self,
        job: Job,
        folder: Path | None,
        progress: Progress,
        earlier: Sequence[Path] = (),
        on_stored: Callable[[Result], None] = lambda result: None,
    ) -> None:
        self.job = job
        self.folder = folder
        self.progress = progress
        self.earlier = earlier
        self.on_stored = on_stored
        self.result = recording.new_result(job)
        self.failure: BaseException | None = None
        self._writer = ResultWriter(folder, progress) if folder else None
        self._selected: Sequence[Selected] = ()
        self._tracebacks: list[str] = []
        self._until_done = ExitStack()
        self._fit_spread = FitSpread()

    @property
    def traceback_file(self) -> Path | None:
        return self._writer.traceback_file if self._writer else None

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
        order = list(keys)
        self.result.metrics.sort(key=lambda metric: order.index(metric.protocol))
        self.result.verdicts = {name: self.result.verdicts[name] for name in order}

    def _prepare(self) -> RunContext:
        """Read and check the job's inputs, record them, and return the protocols' context."""
        with gathered_notes() as notes:
            self.job, circuit = with_circuit(self.job, self._selected)
            recording.record_config(self.result, self.job)
            context = prepare(self.job, self._selected, circuit, self._load_engine)
            if self.job.model and (alteration := self.job.model.alteration):
                note(f"The model has {alteration}. It ran in every forward pass, on batches padded on the right.")
        self.result.add_notes(None, notes)
        recording.record_inputs(self.result, self.job, context, self._selected)
        return context

    def _load_engine(self, info: ModelInfo, graph: Graph) -> "Engine":
        from circuiteval.runner.engines import engine_for

        try:
            # Its notes are about the whole run, and not about the protocol that happens to need it first.
            with gathered_notes() as notes:
                engine = engine_for(self.job, info, self.progress, self._until_done)
                setup = engine_setup(engine, graph)
        except Exception as error:
            raise _NoEngine from error
        self.result.add_notes(None, notes)
        self.result.setup = replace(self.result.setup, engine=setup)
        if setup.note:
            self.progress.announce(setup.note)
        return engine

    def _reuse(self, context: RunContext, keys: Mapping[str, str]) -> None:
        """Take over the protocols that a `source` holds, and with `resume` those of any earlier result."""
        found: dict[str, Result] = {}
        if self.job.config.resume:
            found, skipped = reuse.find_earlier(keys, self.earlier)
            self._announce(skipped)
        for each in self._selected:
            if each.source:
                upstream, skipped = reuse.find_upstream(each, keys)
                self._announce(skipped)
                found |= upstream
        if self.job.config.resume and not found:
            self.progress.announce("Nothing to reuse: no earlier result has these inputs and settings.")
        for each in self._selected:
            if earlier := found.get(each.name):
                self.progress.announce(f"Reusing {each.name} from {earlier.folder}")
                findings = context.done[each.name] = reuse.findings_in(earlier, each.name)
                info = replace(earlier.protocols[each.name], reused_from=str(earlier.folder))
                self.result.setup = replace(self.result.setup, engine=earlier.setup.engine or self.result.setup.engine)
                self.result.add_notes(each.name, earlier.notes_of(each.name))
                recording.record_protocol(self.result, self.job, context, each, findings, info, self.folder)

    def _announce(self, messages: Sequence[str]) -> None:
        for message in messages:
            self.progress.announce(message)

    def _run_protocol(self, context: RunContext, each: Selected, key: str) -> None:
        self.progress.stage(each.name)
        started = time.perf_counter()
        findings = each.protocol.findings(each.settings, context.seed)
        error = None
        try:
            self._fill(findings, context, each)
        except Undefined as reason:
            findings = each.protocol.undefined_findings(each.settings, str(reason))
        except _NoEngine:
            raise
        except Exception as failure:
            error = self._fail(failure, each.name)
            findings = each.protocol.undefined_findings(each.settings, f"It didn't finish. {error}")
        if error is None:
            context.done[each.name] = findings
        # What was made without a protocol that it reads mustn't be reused once that one works.
        read = self.result.protocols.keys() & {*each.protocol.upstream, *each.protocol.follows}
        info = replace(
            recording.protocol_info(self.result, self.job, context, each, findings),
            key=key if read <= context.done.keys() else "",
            seconds=round(time.perf_counter() - started, 2),
            error=error,
        )
        recording.record_protocol(self.result, self.job, context, each, findings, info, self.folder)

    def _fill(self, findings: Findings, context: RunContext, each: Selected) -> None:
        """Run a protocol. Its notes are kept only if it finishes, since they are about its figures."""
        for fitter in context.fitters.values():
            fitter.used.clear()
        with gathered_notes() as notes:
            each.protocol.run(context.of_heads() if each.protocol.reads_heads else context, each.settings, findings)
            record_fits(context, findings)
        self._fit_spread.add_to(findings, context, each.protocol, each.settings)
        self.result.add_notes(each.name, notes)

    def _fail(self, error: BaseException, protocol: str | None = None) -> str:
        """Record a failure and return its message. The run's error is the first crash, or else the first bad input."""
        crashed = not isinstance(error, InputError)
        message = f"{type(error).__name__}: {error}" if crashed else str(error)
        if crashed:
            self._tracebacks += traceback.format_exception(error)
        if self.failure is None or (crashed and self.result.status == "invalid"):
            self.failure = error
            self.result.status = "error" if crashed else "invalid"
            self.result.error = f"{protocol}: {message}" if protocol else message
        return message

    def _save(self) -> None:
        if self._writer:
            self._writer.save(self.result, self.job, self._selected, "".join(self._tracebacks))
            self.on_stored(self.result)

    def _save_last(self) -> None:
        try:
            self._save()
        except Unwritable as error:
            self.result.folder = None
            self._fail(error)
            if str(error) not in str(self.result.error):
                self.result.error = f"{self.result.error} {error}"
