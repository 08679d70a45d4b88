"""Reads a job's circuit, and gives the job the set-up that the circuit was found with."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuiteval import catalogue
from circuiteval.circuits import Circuit
from circuiteval.circuits.choosing import as_judged
from circuiteval.circuits.readers.files import circuit_from_data, read_circuit
from circuiteval.core import InputError, located
from circuiteval.core.errors import TwoWordings
from circuiteval.engine.ablations.methods import AUTO, ablation_from
from circuiteval.protocols import Needs
from circuiteval.runner.job import Job
from circuiteval.runner.selection import Selected

USUAL_ABLATION = "mean"
# The files that the release with `result.json` version 2 wrote name their ablation only in a sentence.
IN_WORDS = re.compile(r"\b(?:with|under) (\w+) ablation\b")


def with_circuit(job: Job, selected: Sequence[Selected]) -> tuple[Job, Circuit]:
    """Read the circuit, and return it with the job in which its set-up fills what the user left open."""
    if selected[0].protocol.search:
        _check_no_circuit(job, selected[0].name)
    if all(each.protocol.needs is Needs.MODEL for each in selected):
        _check_nothing_is_ignored(job, selected)
        circuit = Circuit(())
    else:
        circuit = _circuit(job, selected)
    return _as_found(job, circuit), circuit


def _as_found(job: Job, circuit: Circuit) -> Job:
    config, setup, choices = job.config, circuit.setup, dict(job.choices)
    changed: dict[str, Any] = {}
    if config.ablation.name == AUTO:
        choices["ablation"] = _ablation_of(circuit)
        with located(f"The `setup` of {circuit.name!r}"):
            changed["ablation"] = ablation_from(catalogue.option("ablation", choices["ablation"]))
    if config.model.bos is None:
        changed["model"] = config.model.model_copy(update={"bos": setup.bos})
    if config.prompts.multi_token is None and setup.scoring == "first_difference":
        changed["prompts"] = config.prompts.model_copy(update={"multi_token": True})
    if setup.seed is not None and "seed" not in job.overrides and config.seed == catalogue.base_config()["seed"]:
        changed["seed"] = setup.seed
    return replace(job, config=config.model_copy(update=changed), choices=choices)


def _ablation_of(circuit: Circuit) -> str:
    if circuit.setup.ablation:
        return circuit.setup.ablation
    scored = circuit.wiring or circuit.ranking
    told = IN_WORDS.search(circuit.source or (scored and scored.convention) or "")
    return told[1] if told and circuit.ranked_on else USUAL_ABLATION


def _check_nothing_is_ignored(job: Job, selected: Sequence[Selected]) -> None:
    """Refuse a circuit or prompts that were given to protocols which read neither."""
    for group, none in (("circuit", "none"), ("prompts", "auto")):
        typed = [key for key, value in job.overrides.items() if key.partition(".")[0] == group and value != none]
        if typed:
            instead = " Its own data are given under `protocol`, such as protocol.facts." if group == "prompts" else ""
            raise InputError(
                f"{job.choices['protocol']} studies the whole model, and would ignore the {group} that you gave. "
                f"Leave {typed[0]} out.{instead}"
            )


def _check_no_circuit(job: Job, protocol: str) -> None:
    if job.choices["circuit"] != "none":
        problem = f"{protocol} finds its own circuit, and one was given."
        raise TwoWordings(
            f"{problem} Set circuit=none, and name the prompts.", f"{problem} Pass circuit=None, and name the prompts."
        )
    defaults = catalogue.base_config()["circuit"]
    for key, value in job.config.circuit.model_dump(exclude={"description", "universe", "task"}).items():
        if value != defaults.get(key):
            raise InputError(
                f"circuit.{key} is about a circuit that you give, and {protocol} finds its own. "
                "Leave it out: protocol.level and protocol.size say what to find."
            )


def _circuit(job: Job, selected: Sequence[Selected]) -> Circuit:
    config, name = job.config.circuit, job.choices["circuit"]
    fields = config.model_dump(include={"nodes", "edges", "at", "roles", "model", "task", "source"}, exclude_none=True)
    has_nodes = not fields.keys().isdisjoint({"nodes", "edges", "roles"})
    if job.circuit is not None:
        circuit = replace(job.circuit, **{key: fields[key] for key in fields.keys() & {"model", "task", "source"}})
    elif config.path is not None:
        if has_nodes or "at" in fields:
            raise InputError(
                "The circuit has both a path and nodes or edges. For a file, use circuit=file circuit.path=FILE."
            )
        path = Path(config.path).expanduser()
        circuit = replace(read_circuit(path, config.helpful, config.encoding, config.columns), **fields)
    elif "nodes" in fields and "roles" in fields:
        raise InputError(f"Circuit {name!r} has its own nodes. For yours, use circuit=inline 'circuit.nodes=[...]'.")
    elif "circuit.edges" in job.overrides and "roles" in fields and name != "inline":
        raise InputError(
            f"Circuit {name!r} has its own nodes. For your edges, use circuit=inline 'circuit.edges=[...]'."
        )
    elif has_nodes:
        circuit = circuit_from_data(fields, name, config.helpful, config.columns)
    elif name == "inline":
        raise InputError(
            "circuit.nodes needs a value. Give it as circuit.nodes=VALUE, or edges as circuit.edges=VALUE."
        )
    elif judges := [e.name for e in selected if e.protocol.judges_circuit and e.protocol.needs is not Needs.MODEL]:
        raise TwoWordings(
            f"{judges[0]} needs a circuit. +protocol=discover finds one.",
            f"{judges[0]} needs a circuit. Pass one, such as circuit='ioi', or find one with protocols='discover'.",
        )
    else:
        circuit = Circuit((), name)
    return as_judged(
        circuit, **config.model_dump(include={"top_k", "positions", "level", "universe", "top_edges", "select"})
    )
