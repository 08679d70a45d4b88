"""Runs a job's protocols one after another, and keeps its result on disk up to date."""

import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circuiteval.catalogue import GROUPS
from circuiteval.circuits import Graph
from circuiteval.circuits.choosing import circuit_of
from circuiteval.core import InputError, Progress
from circuiteval.core.caveats import gathered_notes, note, note_method
from circuiteval.files.atomic import Unwritable, writing_in
from circuiteval.files.own_files import replace_own, write_own
from circuiteval.models import ModelInfo
from circuiteval.protocols import Findings, Needs, ProtocolSpec, RunContext, Undefined
from circuiteval.protocols.framework.fit_spread import FitSpread
from circuiteval.protocols.framework.fits import record_fits
from circuiteval.protocols.framework.registry import emitted_files
from circuiteval.results import Claim, ProtocolInfo, Result, verdict_of
from circuiteval.results.claims import defining_ids, find_claims
from circuiteval.results.folders import set_aside
from circuiteval.results.naming import FOUND
from circuiteval.results.patterns import find_patterns
from circuiteval.results.store import TRACEBACK_FILE, save_result
from circuiteval.runner import provenance
from circuiteval.runner.circuit_setup import with_circuit
from circuiteval.runner.deciding import with_next_step
from circuiteval.runner.follow_ups import next_command, with_commands
from circuiteval.runner.inputs import inputs_of
from circuiteval.runner.job import Job
from circuiteval.runner.reuse import find_earlier, key_of
from circuiteval.runner.selection import Selected, select
from circuiteval.runner.setup import prepare
from circuiteval.runner.stored import findings_in, prepare_stored

if TYPE_CHECKING:
    from circuiteval.engine.engine import Engine

OWN_KEYS = ("protocol", "wandb", "verbose", "strict")  # of a run that reads stored results; the rest is theirs


class _NoEngine(Exception):
    """The model didn't load, so no other protocol should try again."""


class Run:
    """`execute` doesn't raise for bad input or a crash: they stand in the result, and in `failure`.

    The result has no `folder` if it couldn't be stored.
    """

    def __init__(
        self,
        job: Job,
        folder: Path | None,
        progress: Progress,
        earlier: Sequence[Path] = (),
        on_stored: Callable[[Result], None] = lambda result: None,
    ) -> None:
        self.job, self.folder, self.progress, self.earlier = job, folder, progress, earlier
        self.on_stored = on_stored
        self.failure: BaseException | None = None
        self.specs: dict[str, ProtocolSpec] = {}
        self.traceback_file: Path | None = None
        self._tracebacks: list[str] = []
        self._planned: Sequence[Selected] = ()
        self._folder_is_clear = False
        self._until_done = ExitStack()
        self._fit_spread = FitSpread()
        choices, config = {group: job.choices.get(group) for group in GROUPS}, job.config.model_dump(mode="json")
        self.result = Result(choices=choices, config=config, arguments=job.arguments)
        self._set_up(job=provenance.job_setup(job))

    def _set_up(self, **parts: Any) -> None:
        self.result.setup = replace(self.result.setup, **parts)

    def execute(self) -> Result:
        try:
            with self._until_done:
                self._protocols()
            self.result.status = "ok" if self.failure is None else self.result.status
        except KeyboardInterrupt as stop:
            self.result.status, self.result.error = "interrupted", str(stop) or "Interrupted."
            raise
        except _NoEngine as error:
            self._fail(error.__cause__ or error)
        except Exception as error:
            self._fail(error)
        finally:
            self._save_last()
        return self.result

    def _protocols(self) -> None:
        self._planned = selected = select(self.job.config.protocol, self.job.metrics)
        self.specs = {each.name: each.protocol for each in selected}
        with gathered_notes() as notes:
            context = self._stored_context(selected[0]) if selected[0].source else self._context(selected)
        self.result.add_notes(None, notes)
        if selected[0].source:
            # No key, so it is never reused: its source may have changed, and it costs nothing.
            return self._run(context, selected[0], "")
        keys: dict[str, str] = {}
        for each in selected:
            keys[each.name] = key_of(each, self.job, self.result.provenance, keys)
        if self.job.config.resume:
            self._reuse(context, keys)
        for each in selected:
            if each.name not in self.result.protocols:
                self._save()
                self._run(context, each, keys[each.name])
        order = list(keys)
        self.result.metrics.sort(key=lambda metric: order.index(metric.protocol))
        self.result.verdicts = {name: self.result.verdicts[name] for name in order}

    def _context(self, selected: Sequence[Selected]) -> RunContext:
        self.job, circuit = with_circuit(self.job, selected)
        self.result.choices["ablation"] = self.job.choices["ablation"]
        self.result.config = self.job.config.model_dump(mode="json")
        self._set_up(job=replace(self.result.setup.job, seed=self.job.config.seed))
        context = prepare(self.job, selected, circuit, self._load_engine)
        if self.job.model and (alteration := self.job.model.alteration):
            note(f"The model has {alteration}. It ran in every forward pass, on batches padded on the right.")
        has_circuit = any(each.protocol.needs is not Needs.MODEL for each in selected)
        self._set_up(model=provenance.model_setup(self.job, context.model_info))
        if len(context.prompts):
            self._set_up(prompts=provenance.prompt_setup(self.job, context))
        if has_circuit:
            self._set_up(circuit=provenance.circuit_setup(context, context.circuit, context.selection))
            self.result.universe = context.graph.universe
        else:
            self.result.choices["circuit"] = None
        if not len(context.prompts):
            self.result.choices |= {"prompts": None, "ablation": None}
        elif self.result.choices["prompts"] == "auto":
            self.result.choices["prompts"] = context.task_name if self.job.config.prompts.path is None else "file"
        return context

    def _stored_context(self, selected: Selected) -> RunContext:
        context, source = prepare_stored(self.job, selected)
        job = replace(self.result.setup.job, seed=source.setup.job.seed, resamples=source.setup.job.resamples)
        self._set_up(**vars(source.setup) | {"job": job})
        self.result.universe = source.universe
        self.result.choices = source.choices | {"protocol": self.result.choices["protocol"]}
        self.result.config = source.config | {key: self.result.config[key] for key in OWN_KEYS}
        return context

    def _load_engine(self, info: ModelInfo, graph: Graph) -> "Engine":
        from circuiteval.runner.engines import engine_for

        try:
            engine = engine_for(self.job, info, self.progress, self._until_done)
            choice = engine.choice(graph)
        except Exception as error:
            raise _NoEngine from error
        self._set_up(engine=provenance.engine_setup(engine, graph))
        if choice.note:
            self.progress.announce(choice.note)
        return engine

    def _reuse(self, context: RunContext, keys: dict[str, str]) -> None:
        found, skipped = find_earlier(keys, self.earlier)
        for message in skipped:
            self.progress.announce(message)
        if not found:
            self.progress.announce("Nothing to reuse: no earlier result has these inputs and settings.")
        for name in [name for name in keys if name in found]:
            earlier = found[name]
            self.progress.announce(f"Reusing {name} from {earlier.folder}")
            self._set_up(engine=earlier.setup.engine)
            context.done[name] = findings_in(earlier, name)
            self.result.add_notes(name, earlier.notes_of(name))
            self._record(context, context.done[name], replace(earlier.protocols[name], reused_from=str(earlier.folder)))

    def _run(self, context: RunContext, each: Selected, key: str) -> None:
        self.progress.stage(each.name)
        started = time.perf_counter()
        findings = each.protocol.findings(each.settings, context.seed)
        error = None
        for fitter in context.fitters.values():
            fitter.used.clear()
        try:
            with gathered_notes() as notes:
                each.protocol.run(context.of_heads() if each.protocol.reads_heads else context, each.settings, findings)
                record_fits(context, findings)
                note(*getattr(findings, "caveats", ()))
                note_method(*getattr(findings, "method_notes", ()))
            self._fit_spread.add_to(findings, context, each.protocol, each.settings)
            self.result.add_notes(each.name, notes)
            context.done[each.name] = findings
        except Undefined as reason:
            context.done[each.name] = findings = _nothing(findings, str(reason))
        except _NoEngine:
            raise
        except Exception as failure:
            error = self._fail(failure, each.name)
            findings = _nothing(findings, f"It didn't finish. {error}")
        seconds = round(time.perf_counter() - started, 2)
        # What was made without a protocol that it reads mustn't be reused once that one works.
        read = self.result.protocols.keys() & {*each.protocol.upstream, *each.protocol.follows}
        whole = read <= context.done.keys()
        flagged = with_commands(findings.flags, each.name, self.job, self.result.provenance)
        info = ProtocolInfo(
            **each.protocol.described(context.graph.level),
            reading=findings.reading,
            flagged=flagged,
            flags=[str(flag) for flag in flagged],
            settings=each.settings.model_dump(mode="json"),
            key=key if whole else "",
            seconds=seconds,
            error=error,
            universe=findings.universe,
        )
        self._record(context, findings, replace(info, method=findings.method or info.method))

    def _record(self, context: RunContext, findings: Findings, info: ProtocolInfo) -> None:
        result, name = self.result, findings.protocol
        result.verdicts[name] = verdict_of(findings.metrics)
        result.metrics += findings.metrics
        result.replicates |= findings.replicates
        result.tables |= {f"{name}.{title}": table for title, table in findings.tables.items()}
        if findings.found is not None:
            self._set_up(circuit=provenance.circuit_setup(context, circuit_of(findings.found, FOUND), findings.found))
        result.protocols[name] = info
        step = None if info.error else self.specs[name].next_step(result)
        result.protocols[name] = replace(info, next_step=next_command(step, self.job, result.provenance, self.folder))
        if "circuit_hash" in result.provenance:
            result.patterns = find_patterns(result.metrics)
            result.claims = [self._explained(claim, context) for claim in find_claims(result.metrics)]

    def _explained(self, claim: Claim, context: RunContext) -> Claim:
        """Other settings wouldn't mend a protocol that failed, and the run's error already names the cause."""
        if claim.test and self.result.protocols[claim.test.protocol].error:
            return replace(claim, remarks=[f"The protocol {claim.test.protocol} didn't finish."])
        return with_next_step(claim, self.job, context)

    def _fail(self, error: BaseException, protocol: str | None = None) -> str:
        crashed = not isinstance(error, InputError)
        message = f"{type(error).__name__}: {error}" if crashed else str(error)
        if crashed:
            self._tracebacks += traceback.format_exception(error)
        if self.failure is None or (crashed and self.result.status == "invalid"):
            self.failure, self.result.status = error, "error" if crashed else "invalid"
            self.result.error = f"{protocol}: {message}" if protocol else message
        return message

    def _save_last(self) -> None:
        try:
            self._save()
        except Unwritable as error:
            self.result.folder = None
            self._fail(error)
            if str(error) not in str(self.result.error):
                self.result.error = f"{self.result.error} {error}"

    def _save(self) -> None:
        if self.folder is None:
            return
        with writing_in(self.folder):
            if not self._folder_is_clear:
                emits = [file.name for each in self._planned for file in each.protocol.emits]
                if moved := set_aside(self.folder, emitted_files(), inputs_of(self.job, self._planned), emits):
                    self.progress.announce(moved)
                self._folder_is_clear = True
            save_result(self.result, self.folder)
            for name, info in self.result.protocols.items():
                for file in () if info.error or self.result.verdicts[name] == "undefined" else self.specs[name].emits:
                    if (content := file.content(self.result)) is not None:
                        replace_own(self.folder, file.name, content)
            if self._tracebacks:
                self.traceback_file = write_own(self.folder, TRACEBACK_FILE, "".join(self._tracebacks))
        self.on_stored(self.result)


def _nothing(begun: Findings, reason: str) -> Findings:
    """Findings in which every gate, and every figure that defines a claim, is undefined."""
    findings = Findings(begun.protocol, begun.gates)
    for metric_id in dict.fromkeys([*begun.gates, *defining_ids(begun.protocol)]) or [f"{begun.protocol}.result"]:
        findings.undefined(metric_id, reason)
    return findings
