"""Reads the rivals: circuits of other tasks, each with its prompts. Nothing here needs the weights."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from circuiteval import catalogue
from circuiteval.circuits import PlacedCircuit, choose, place, read_circuit
from circuiteval.core import InputError, Note, Schema, listed, shown, unknown
from circuiteval.core.schema import Kind
from circuiteval.facts.circuit_prompts import FACTS_TASK
from circuiteval.prompts import MIN_GROUP
from circuiteval.prompts.caveats import caveats_of
from circuiteval.protocols import Inapplicable, RunContext
from circuiteval.protocols.discovery.discover.files import CIRCUIT_FILE, PROMPTS_FILE
from circuiteval.protocols.framework.other_tasks import prompts_unless_own

MOST_RIVALS = 20
MOST_PROMPTS = 1000  # of each rival's task
HOW = "Run discover on another task, and then specificity with protocol.rivals=FOLDER."


class Pair(Schema):
    """A rival as it is given. Each part is a file or a built-in name."""

    circuit: str
    prompts: str

    @property
    def name(self) -> str:
        path = Path(os.path.abspath(os.path.expanduser(self.circuit)))
        return path.parent.name if path.name == CIRCUIT_FILE else path.stem


def _as_pairs(given: Any) -> Any:
    """Spell out each name and folder as a pair, so that `resume` sees the files that a run reads."""
    if given is None:
        return None
    return [_as_pair(each) for each in (given if isinstance(given, list) else [given])]


def _as_pair(given: Any) -> Any:
    if isinstance(given, dict) and given.keys() == Pair.model_fields.keys():
        return given
    as_pair = "Give a rival's two files as {circuit: FILE, prompts: FILE}."
    if not isinstance(given, str):
        raise InputError(f"The rival {shown(given)} is no name, folder or pair. {as_pair}")
    folder = Path(given).expanduser()
    was_found = os.path.isfile(folder / CIRCUIT_FILE)
    if given in catalogue.circuit_names():
        if was_found:
            raise InputError(f"The rival {given} is both built in and a folder. Write ./{given}, or rename the folder.")
        return {"circuit": given, "prompts": catalogue.option("circuit", given)["task"]}
    if was_found and os.path.isfile(folder / PROMPTS_FILE):
        return {"circuit": str(folder / CIRCUIT_FILE), "prompts": str(folder / PROMPTS_FILE)}
    if os.path.exists(folder) or folder.name != given or folder.suffix:
        raise InputError(
            f"The rival {given} is no folder with the {CIRCUIT_FILE} and {PROMPTS_FILE} that discover writes. {as_pair}"
        )
    raise unknown("rival", given, catalogue.circuit_names())


Pairs = Annotated[
    Annotated[list[Pair], Field(min_length=1, max_length=MOST_RIVALS)] | None, BeforeValidator(_as_pairs), Kind.PATH
]


class Rival(NamedTuple):
    name: str
    context: RunContext  # with its circuit and its prompts
    notes: list[Note]  # about those


@dataclass
class Rivals:
    prompts_each: int  # at most
    usable: list[Rival] = field(default_factory=list)
    own_task: list[str] = field(default_factory=list)  # the names of those whose task is the circuit's
    left_out: dict[str, str] = field(default_factory=dict)  # why each other one is, by name
    covering: list[str] = field(default_factory=list)  # the names of those among them that hold the whole circuit


class _Covers(InputError):
    """The rival leaves the circuit no unshared member."""


def read_rivals(context: RunContext, pairs: list[Pair] | None) -> Rivals:
    """Return the rivals, of which at least one is usable. One that doesn't suit is refused only if it was named."""
    refusal = Inapplicable if pairs is None else InputError
    if not context.prompts.has_counterfactuals:
        raise refusal("Specificity needs a counterfactual for every prompt. Add them.")
    if not context.selection:
        raise refusal("Specificity needs a circuit with members.")
    by_name = _by_name(_built_in(context) if pairs is None else pairs)
    # Together they have as many prompts as the run, so that the time grows little with their number.
    share = len(context.prompts) // max(len(by_name), 1)
    rivals = Rivals(max(min(share, MOST_PROMPTS), context.baseline.prompts))
    for name, pair in by_name.items():
        try:
            if rival := _read(context, name, pair, rivals.prompts_each):
                rivals.usable.append(rival)
            else:
                rivals.own_task.append(name)
        except InputError as error:
            if pairs is not None:
                raise InputError(f"The rival {name}: {error}") from None
            rivals.left_out[name] = f"The rival {name} was left out. {error}"
            rivals.covering += [name] if isinstance(error, _Covers) else []
    if rivals.usable:
        return rivals
    if pairs is not None:
        raise InputError(f"The task of {listed(rivals.own_task)} is the circuit's own. Give a rival of another task.")
    if names := rivals.covering or list(rivals.left_out):
        raise Inapplicable(f"{rivals.left_out[names[0]]} No other built-in one suits. {HOW}")
    raise Inapplicable(f"No other task has a built-in circuit of {context.graph.level} in this model. {HOW}")


def _built_in(context: RunContext) -> list[Pair]:
    """Return each task's built-in circuit of this kind in this model, where it has one."""
    names = {task + context.graph.published_suffix: task for task in catalogue.task_names()}
    return [
        Pair(circuit=name, prompts=names[name])
        for name in catalogue.circuit_names()
        if name in names and context.model_info.is_called(catalogue.option("circuit", name)["model"])
    ]


def _by_name(pairs: list[Pair]) -> dict[str, Pair]:
    """Name each distinct rival. Those with the same name are numbered."""
    distinct = list(dict.fromkeys(pairs))
    names = [pair.name for pair in distinct]
    return {
        name if names.count(name) == 1 else f"{name} ({number})": pair
        for number, (name, pair) in enumerate(zip(names, distinct, strict=True), 1)
    }


def _read(context: RunContext, name: str, pair: Pair, n: int) -> Rival | None:
    """Return a rival with up to `n` prompts, or None if its task is the circuit's own."""
    circuit = _placed(context, pair.circuit)
    task = pair.prompts if pair.prompts in catalogue.task_names() else circuit.task
    if task == FACTS_TASK:
        task = None  # Facts of two domains are two tasks, so only the rows can tell.
    if task and task == context.task_name:
        return None
    if (prompts := prompts_unless_own(context, pair.prompts, n, circuit)) is None:
        return None
    if len(prompts) < MIN_GROUP:
        raise InputError(f"It needs {MIN_GROUP} prompts that didn't find it, and has {len(prompts)}. Give more.")
    if not prompts.has_counterfactuals:
        raise InputError("Some of its prompts have no counterfactual. Add them.")
    context.ablation.reference(prompts)
    if not context.selection.lacked_by(circuit.selection.graph.select([])):
        raise InputError(f"It ablates none of the circuit's members: in it, {circuit.selection.graph.never_ablated}.")
    if not context.selection.lacked_by(circuit.selection):
        raise _Covers("It holds every member of the circuit, so none is unshared.")
    prompts = prompts.only(prompts.stratified(n, context.seed))
    theirs = replace(context, circuit=circuit, selection=circuit.selection, prompts=prompts, task=None, task_name=task)
    notes = [*circuit.notes, *caveats_of(prompts, context.tokenizer)]
    return Rival(name, theirs, [each.prefixed(f"In the rival {name}: ") for each in notes])


def _placed(context: RunContext, name: str) -> PlacedCircuit:
    """Return a rival's circuit in the run's model, or refuse one of another model or another kind."""
    info = context.model_info
    stated = catalogue.circuit(name) if name in catalogue.circuit_names() else read_circuit(Path(name).expanduser())
    if stated.model and not info.is_called(stated.model):
        raise InputError(f"It was found in {stated.model}, but the model is {info.name}.")
    circuit = place(choose(stated), info)
    graph = circuit.selection.graph
    if graph.level != context.graph.level:
        raise InputError(
            f"It is a circuit of {graph.level}, and this one is of {context.graph.level}, so their members can't be "
            f"compared. Find a rival with +protocol=discover protocol.level={context.graph.level}."
        )
    if circuit.why_no_members:
        raise InputError("Its file only ranks components. Give one that lists the members.")
    info.require_nodes(graph.mlps)
    return circuit
