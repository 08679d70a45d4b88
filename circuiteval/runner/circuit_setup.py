"""A job's circuit: read from where the config says, chosen, and placed in the model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from circuiteval import catalogue
from circuiteval.circuits import ChosenCircuit, PlacedCircuit, StatedCircuit, choose, circuit_of, place
from circuiteval.circuits.readers.files import circuit_from_data, read_circuit
from circuiteval.core import InputError, located, note
from circuiteval.core.errors import TwoWordings
from circuiteval.engine.ablations.methods import AUTO, ablation_from
from circuiteval.models import ModelInfo
from circuiteval.prompts import Scoring
from circuiteval.runner.job import Job
from circuiteval.runner.selection import Selected, insisting_on_ablation

USUAL_ABLATION = "mean"
CHOOSING_KEYS = {"top_k", "positions", "level", "universe", "top_edges", "select"}


def with_circuit(job: Job, selected: Sequence[Selected]) -> tuple[Job, ChosenCircuit]:
    """Read and choose the circuit. Return it, and the job with the circuit's set-up in what the user left open."""
    if selected[0].protocol.search:
        _check_no_circuit(job, selected[0].name)
    if not any(each.protocol.needs.circuit for each in selected):
        _check_nothing_is_ignored(job, selected)
        circuit = choose(StatedCircuit())
    else:
        circuit = choose(_stated_circuit(job, selected), **job.config.circuit.model_dump(include=CHOOSING_KEYS))
    return _as_found(job, circuit, _ablation_for(job, selected, circuit)), circuit


def placed_circuit(job: Job, selected: Sequence[Selected], circuit: ChosenCircuit, info: ModelInfo) -> PlacedCircuit:
    """Return the circuit in the model, and note its caveats. A protocol that finds its own gets an empty one."""
    if circuit.model and not info.is_called(circuit.model):
        problem = f"{circuit.called} was found in {circuit.model}, but the model is {info.name}."
        remedy = "Choose that model, or another circuit, such as"
        raise TwoWordings(
            f"{problem} {remedy} circuit=inline 'circuit.nodes=[L1H2,L3H4]' or circuit=none.",
            f"{problem} {remedy} circuit=['L1H2', 'L3H4'] or circuit=None.",
        )
    if search := selected[0].protocol.search:
        graph = search.graph(info, job.config.circuit.universe, selected[0].settings)
        return replace(circuit_of(graph.select([]), circuit.name), task=job.config.circuit.task)
    placed = place(circuit, info)
    needs_members = not all(each.protocol.takes_ranking or not each.protocol.needs.circuit for each in selected)
    if needs_members and placed.why_no_members:
        raise InputError(placed.why_no_members)
    note(*placed.notes)
    return placed


def _ablation_for(job: Job, selected: Sequence[Selected], circuit: ChosenCircuit) -> str:
    """Return the ablation that `auto` stands for, and refuse one that the protocol would ignore."""
    if (protocol := insisting_on_ablation(selected)) is None:
        return circuit.setup.ablation or USUAL_ABLATION
    if (name := job.config.ablation.name) not in (AUTO, protocol.ablation):
        raise InputError(f"{protocol.id} always uses {protocol.ablation} ablation. Leave ablation={name} out.")
    return str(protocol.ablation)


def _as_found(job: Job, circuit: ChosenCircuit, ablation: str) -> Job:
    """Return the job with the set-up that the circuit was found with, wherever the user chose none."""
    config = job.config
    setup = circuit.setup
    choices = dict(job.choices)
    changed: dict[str, Any] = {}
    if config.ablation.name == AUTO:
        choices["ablation"] = ablation
        with located(f"The `setup` of {circuit.name!r}"):
            changed["ablation"] = ablation_from(catalogue.option("ablation", ablation))
    if config.model.bos is None:
        changed["model"] = config.model.model_copy(update={"bos": setup.bos})
    if setup.scoring in get_args(Scoring):
        found = {"multi_token": True, "scoring": setup.scoring}
        unset = {key: value for key, value in found.items() if getattr(config.prompts, key) is None}
        changed["prompts"] = config.prompts.model_copy(update=unset)
    if setup.seed is not None and "seed" not in job.overrides and config.seed == catalogue.base_config()["seed"]:
        changed["seed"] = setup.seed
    return replace(job, config=config.model_copy(update=changed), choices=choices)


def _check_nothing_is_ignored(job: Job, selected: Sequence[Selected]) -> None:
    """Refuse what was given to protocols that need no circuit, and that they wouldn't read."""
    has_prompts = any(each.protocol.needs.prompts for each in selected)
    for group, none in (("circuit", "none"), ("ablation", AUTO) if has_prompts else ("prompts", "auto")):
        if typed := [key for key, value in job.overrides.items() if key.partition(".")[0] == group and value != none]:
            instead = " Its own data are given under `protocol`, such as protocol.facts." if group == "prompts" else ""
            raise InputError(
                f"{job.choices['protocol']} studies the whole model, and would ignore the {group} that you gave. "
                f"Leave {typed[0]} out.{instead}"
            )


def _check_no_circuit(job: Job, protocol: str) -> None:
    """Refuse a circuit, or a key about one, that was given to a protocol which finds its own."""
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


def _stated_circuit(job: Job, selected: Sequence[Selected]) -> StatedCircuit:
    config = job.config.circuit
    name = job.choices["circuit"]
    origin = config.model_dump(include={"model", "task", "source"}, exclude_none=True)
    keys = config.model_dump(include={"nodes", "edges", "at", "roles", "ranked_on"}, exclude_none=True)
    if job.circuit is not None:
        return replace(job.circuit, **origin)
    if config.path is not None:
        if keys:
            raise InputError(
                "The circuit has both a path and nodes or edges. For a file, use circuit=file circuit.path=FILE."
            )
        circuit = read_circuit(Path(config.path).expanduser(), config.helpful, config.encoding, config.columns)
        return replace(circuit, **origin)
    has_nodes = f"Circuit {name!r} has its own nodes."
    if "nodes" in keys and "roles" in keys:
        raise InputError(f"{has_nodes} For yours, use circuit=inline 'circuit.nodes=[...]'.")
    if "circuit.edges" in job.overrides and "roles" in keys and name != "inline":
        raise InputError(f"{has_nodes} For your edges, use circuit=inline 'circuit.edges=[...]'.")
    if keys.keys() - {"at", "ranked_on"}:
        return circuit_from_data(keys | origin, name, config.helpful, config.columns)
    if name == "inline":
        raise InputError(
            "circuit.nodes needs a value. Give it as circuit.nodes=VALUE, or edges as circuit.edges=VALUE."
        )
    for each in selected:
        if each.protocol.judges_circuit and each.protocol.needs.circuit:
            problem = f"{each.name} needs a circuit."
            raise TwoWordings(
                f"{problem} +protocol=discover finds one.",
                f"{problem} Pass one, such as circuit='ioi', or find one with protocols='discover'.",
            )
    return StatedCircuit(name=name)
