"""Fills a job's result: first with its inputs, then with each protocol's findings."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from circuiteval.catalogue import GROUPS
from circuiteval.circuits import circuit_of
from circuiteval.protocols import Findings, Needs, RunContext
from circuiteval.protocols.framework.registry import claim_rules
from circuiteval.results import Claim, ProtocolInfo, Result, verdict_of
from circuiteval.results.claims import find_claims
from circuiteval.results.naming import FOUND
from circuiteval.results.patterns import find_patterns
from circuiteval.results.setup import Setup
from circuiteval.runner.commands import next_command, with_commands
from circuiteval.runner.deciding import with_next_step
from circuiteval.runner.job import Job
from circuiteval.runner.provenance import circuit_setup, job_setup, model_setup, prompt_setup
from circuiteval.runner.selection import Selected


def new_result(job: Job) -> Result:
    """Return the result of a job that hasn't read its inputs yet."""
    result = Result(setup=Setup(job_setup(job)), arguments=job.arguments)
    record_config(result, job)
    return result


def record_config(result: Result, job: Job) -> None:
    """Record the job's choices and settings, some of which a circuit's file may change."""
    result.choices = {group: job.choices.get(group) for group in GROUPS}
    result.config = job.config.model_dump(mode="json")
    result.setup = replace(result.setup, job=replace(result.setup.job, seed=job.config.seed))


def record_inputs(result: Result, job: Job, context: RunContext, selected: Sequence[Selected]) -> None:
    """Record the model, circuit and prompts, and clear the choices that no protocol uses."""
    has_circuit = any(each.protocol.needs is not Needs.MODEL for each in selected)
    result.setup = replace(
        result.setup,
        model=model_setup(job, context.model_info),
        circuit=circuit_setup(context, context.circuit) if has_circuit else None,
        prompts=prompt_setup(job, context) if len(context.prompts) else None,
    )
    if not has_circuit:
        result.choices["circuit"] = None
    if not len(context.prompts):
        result.choices |= {"prompts": None, "ablation": None}
    elif result.choices["prompts"] == "auto":
        result.choices["prompts"] = context.task_name if job.config.prompts.path is None else "file"


def protocol_info(result: Result, job: Job, context: RunContext, each: Selected, findings: Findings) -> ProtocolInfo:
    """Return the description of a protocol that has just run, with its settings and its flags."""
    info = ProtocolInfo(
        **each.protocol.described(context.graph),
        reading=findings.reading,
        flagged=with_commands(findings.flags, each.name, job, result.setup),
        settings=each.settings.model_dump(mode="json"),
        universe=findings.universe,
    )
    return replace(info, method=findings.method or info.method)


def record_protocol(
    result: Result,
    job: Job,
    context: RunContext,
    each: Selected,
    findings: Findings,
    info: ProtocolInfo,
    folder: Path | None,
) -> None:
    """Add a protocol's findings, fresh or reused, and bring the claims and patterns up to date."""
    name = findings.protocol
    result.verdicts[name] = verdict_of(findings.metrics)
    result.metrics += findings.metrics
    result.replicates |= findings.replicates
    result.tables |= {f"{name}.{title}": table for title, table in findings.tables.items()}
    if findings.found is not None:
        found = circuit_setup(context, circuit_of(findings.found, FOUND))
        result.setup = replace(result.setup, circuit=found)
    result.protocols[name] = info  # The next step is chosen from the result.
    step = None if info.error else each.protocol.next_step(result)
    result.protocols[name] = replace(info, next_step=next_command(step, job, result.setup, folder))
    if result.setup.circuit:
        result.patterns = find_patterns(result.metrics)
        claims = find_claims(result.metrics, claim_rules())
        result.claims = [_with_advice(claim, result, job, context) for claim in claims]


def _with_advice(claim: Claim, result: Result, job: Job, context: RunContext) -> Claim:
    """Return the claim with the run that may decide it, unless its protocol failed, which no setting would mend."""
    if claim.test and result.protocols[claim.test.protocol].error:
        return replace(claim, remarks=[f"The protocol {claim.test.protocol} didn't finish."])
    return with_next_step(claim, job, context)
